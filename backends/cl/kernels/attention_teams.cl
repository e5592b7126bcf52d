// Attention in float32 on NVIDIA's cards. Four lanes, 8 apart, share four rows: each keeps every fourth chunk of
// their queries and sums in registers, and takes the softmax of one of them. A lane counts the rows from its own, so
// that its row i is the own row of the lane whose number differs by i. Keys and values pass through local memory.

#define DEPTHS (DEPTH / 16)
#define WIDTHS (COLUMNS / 16)
#define AT_ONCE 8  // keys between two fadings

// Keys beyond the last are zeros.
#define STAGE(tensor, to, chunks, first)                                                                   \
    UNROLL for (int turn = 0; turn < TILES(BLOCK * chunks, GROUP); turn++) {                               \
        const uint chunk = turn * GROUP + self;                                                            \
        const int key = (first) + chunk / (chunks);                                                        \
        if (BLOCK * chunks % GROUP == 0 || chunk < BLOCK * chunks)                                         \
            start_copy(to + chunk, tensor##_ROW(min(key, KEYS - 1)) + chunk % (chunks) * 4, 16, key < KEYS); \
    }
#define FILL(side, first)                          \
    if ((first) < end) {                           \
        STAGE(K, blocks[side].keys, 4 * DEPTHS, first)    \
        STAGE(V, blocks[side].values, 4 * WIDTHS, first)  \
    }                                              \
    END_BATCH();
#define WARP_HAS_ROWS (!PTX || top + self / 32 * 32 < M)  // emulated warps must stay in step
#define FOR_ROWS UNROLL for (int i = 0; i < 4; i++)
#define FROM_OWNER(value, i) ((i) ? from_lane(value, 8 * (i)) : (value))

typedef union {
    float4 all;
    float at[4];
} Four;

typedef struct {
    float4 keys[BLOCK * 4 * DEPTHS], values[BLOCK * 4 * WIDTHS];
} Block;

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(Block, blocks, 2);
    const uint self = get_local_id(0), member = self / 8 % 4, down = TILES(M, GROUP), matrix = GROUP_ID / down;
    const int top = GROUP_ID % down * GROUP, end = END_SEEN(min(top + GROUP, M) - 1);
    FILL(0, FIRST_SEEN(top))

    Four queries[4][DEPTHS], mixed[4][WIDTHS];
    FOR_ROWS {
        global const Q_T *row = Q + Q_MATRIX(matrix) + min(top + (int)(self ^ 8 * i), M - 1) * Q_STEP;
        UNROLL for (int d = 0; d < DEPTHS; d++) queries[i][d].all = ((global const float4 *)row)[4 * d + member];
        UNROLL for (int c = 0; c < WIDTHS; c++) mixed[i][c].all = 0;
    }
    float largest = -INFINITY, total = 0;

    for (int start = FIRST_SEEN(top), side = 0; start < end; start += BLOCK, side ^= 1) {
        AWAIT_BATCHES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        FILL(side ^ 1, start + BLOCK)
        if (!WARP_HAS_ROWS) continue;
        _Pragma("nounroll") for (int first = 0; first < min(end - start, BLOCK); first += AT_ONCE) {
            float scores[AT_ONCE], next = largest;  // a NaN is passed over here, and comes back in its power
            UNROLL for (int j = 0; j < AT_ONCE; j++) {
                float sums[4] = {0};
                UNROLL for (int d = 0; d < DEPTHS; d++) {
                    const Four key = {blocks[side].keys[((first + j) * DEPTHS + d) * 4 + member]};
                    UNROLL for (int k = 0; k < 4; k++) FOR_ROWS sums[i] = fma(queries[i][d].at[k], key.at[k], sums[i]);
                }
                const float sum = sums[0] + from_lane(sums[1], 8) + (from_lane(sums[2], 16) + from_lane(sums[3], 24));
                scores[j] = visible_score(ARGUMENTS, matrix, top + self, start + first + j, sum);
                next = fmax(next, scores[j]);
            }
            const float shift = shift_for(next), fading = power_of_two((largest - shift) * LOG2_E);
            float added = 0;
            FOR_ROWS {
                const float factor = FROM_OWNER(fading, i);
                UNROLL for (int c = 0; c < WIDTHS; c++) mixed[i][c].all *= factor;
            }
            UNROLL for (int j = 0; j < AT_ONCE; j++) {
                const float power = power_of_two((scores[j] - shift) * LOG2_E);
                float weights[4];
                FOR_ROWS weights[i] = FROM_OWNER(power, i);
                UNROLL for (int c = 0; c < WIDTHS; c++) {
                    const float4 value = blocks[side].values[((first + j) * WIDTHS + c) * 4 + member];
                    FOR_ROWS mixed[i][c].all = fma((float4)weights[i], value, mixed[i][c].all);
                }
                added += power;
            }
            largest = next;
            total = fma(total, fading, added);
        }
    }
    const float own_scale = 1 / total;
    FOR_ROWS {
        const float scale = FROM_OWNER(own_scale, i), sum = GUARDED ? FROM_OWNER(total, i) : 1;
        const int query = top + (self ^ 8 * i);
        UNROLL for (int c = 0; c < WIDTHS; c++) {
            const Four results = {UNLESS_BLIND(sum, mixed[i][c].all * scale)};
            UNROLL for (int lane = 0; lane < 4; lane += OUT_WIDTH)
                if (query < M) finish(ARGUMENTS, matrix * M + query, (4 * c + member) * 4 + lane, results.at + lane);
        }
    }
}
