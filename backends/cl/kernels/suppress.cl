// Greedy non-maximum suppression. A work-group takes one row of ORDER, a block of GROUP candidates at a time. Each
// work-item holds its candidate against all that were kept before, and notes which later ones of the block it would
// suppress. One work-item then walks through those bits. Boxes are ymin, xmin, ymax, xmax.

#define WORDS TILES(GROUP, 32)

typedef struct {
    float4 boxes[GROUP];
    uint victims[GROUP][WORDS];
    int positions[GROUP];
    uint alive[WORDS];  // a bit for each candidate
    int count;          // of the kept boxes
} Block;

INLINE float overlap(float4 a, float4 b) {
    const float a_area = (a.z - a.x) * (a.w - a.y), b_area = (b.z - b.x) * (b.w - b.y);
    const float height = COMBINE_min(a.z, b.z) - COMBINE_max(a.x, b.x);
    const float width = COMBINE_min(a.w, b.w) - COMBINE_max(a.y, b.y);
    const float common = COMBINE_max(height, 0.0f) * COMBINE_max(width, 0.0f);
    return a_area <= 0 || b_area <= 0 || common == 0 ? 0 : divide(common, a_area + b_area - common);
}

INLINE void keep_survivors(local Block *block, global int *kept, int most) {
    uint alive[WORDS];
    int count = block->count;
    UNROLL for (int word = 0; word < WORDS; word++) alive[word] = block->alive[word];
    UNROLL for (int word = 0; word < WORDS; word++)
        while (alive[word] && count < most) {
            const int winner = 32 * word + 31 - clz(alive[word] & -alive[word]);
            alive[word] &= alive[word] - 1;
            kept[count++] = block->positions[winner];
            UNROLL for (int later = word; later < WORDS; later++) alive[later] &= ~block->victims[winner][later];
        }
    block->count = count;
}

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(Block, block, 1);
    const int self = get_local_id(0), row = GROUP_ID * COUNT;
    global const float *boxes = BOXES + GROUP_ID / SETS_AN_IMAGE * COUNT * 4;
    global int *kept = OUT + GROUP_ID * MOST;
    int count = 0;
    if (self == 0) block->count = 0;
    // NaN comes first in the order, and does not pass.
    for (uint start = 0; start < COUNT && count < MOST && !(SCORES[row + ORDER[row + start]] <= LEAST); start += GROUP) {
        const int size = min((uint)GROUP, COUNT - start), position = ORDER[row + start + min(self, size - 1)];
        const float4 own = vload4(position, boxes);
        bool alive = self < size && SCORES[row + position] > LEAST;
        for (int first = 0; first < count; first += GROUP) {
            block->boxes[self] = vload4(kept[min(first + self, count - 1)], boxes);
            barrier(CLK_LOCAL_MEM_FENCE);
            const int rivals = alive ? min(GROUP, count - first) : 0;
            _Pragma("unroll 4") for (int i = 0; i < rivals; i++) alive &= !(overlap(block->boxes[i], own) > THRESHOLD);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        block->boxes[self] = own;
        block->positions[self] = position;
        if (self < WORDS) block->alive[self] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (alive) {
            atomic_or(&block->alive[self / 32], 1u << self % 32);
            for (int word = self / 32; word < WORDS; word++) {
                uint victims = 0;
                _Pragma("unroll 4") for (int bit = 0; bit < min(32, size - 32 * word); bit++)
                    victims |= (uint)(overlap(own, block->boxes[32 * word + bit]) > THRESHOLD) << bit;
                block->victims[self][word] = victims;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (self == 0) keep_survivors(block, kept, MOST);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        count = block->count;
    }
    for (int i = count + self; i < MOST; i += GROUP) kept[i] = -1;
}
