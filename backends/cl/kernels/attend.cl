// Attention without a table of scores. A team takes one query's PART of the values' columns, and its members
// take the keys in turn. Each keeps its largest score, and rescales its sums when that grows.

#define AT(tensor, head, position) \
    (tensor + batch * tensor##_BATCH + (head) * tensor##_HEAD + (position) * tensor##_POSITION)

KERNEL run(KERNEL_PARAMETERS) {
    SHARED(float, board);
    const uint team = min(TEAM_INDEX, (uint)TEAMS - 1), parts = TILES(WIDTH, PART);
    const int query = team % QUERIES, left = team / QUERIES % parts * PART;
    const int head = team / QUERIES / parts % HEADS, batch = team / QUERIES / parts / HEADS;
    const int shared = head / GROUP_HEADS, position = query + QUERY_OFFSET;
    global const float *q = AT(QUERY, head, query);
    const int first = WINDOW ? max(position - WINDOW + 1, 0) : 0, end = CAUSAL ? min(position + 1, KEYS) : KEYS;

    float largest = -INFINITY, total = 0, sums[PART] = {0};
    for (int key = first + MEMBER; key < end; key += TEAM) {
        const bool past = key < PAST;
        global const float *k = past ? AT(PAST_KEY, shared, key) : AT(KEY, shared, key - PAST);
        global const float *v = past ? AT(PAST_VALUE, shared, key) : AT(VALUE, shared, key - PAST);
        float score = 0;
        for (int d = 0; d < DEPTH; d++) score += q[d] * k[d];
        score *= SCALE;
        if (SOFT_CAP != 0) score = SOFT_CAP * tanh(score / SOFT_CAP);
#ifdef MASK
        score += AT(MASK, head, query)[key * MASK_KEY];
#endif
        if (score == -INFINITY) continue;
        const float next = COMBINE_max(largest, score), fading = exp(largest - next), weight = exp(score - next);
        largest = next;
        total = total * fading + weight;
        UNROLL for (int i = 0; i < PART; i++) sums[i] = sums[i] * fading + weight * v[min(left + i, WIDTH - 1)];
    }
    float overall = largest;
    GATHER(board, overall, COMBINE_max);
    const float fading = exp(largest - overall);
    total *= fading;
    GATHER(board, total, COMBINE_sum);
    global float *out = AT(OUT, head, query) + left;
    UNROLL for (int i = 0; i < PART; i++) {
        float sum = sums[i] * fading;
        GATHER(board, sum, COMBINE_sum);
        if (MEMBER == 0 && TEAM_INDEX < TEAMS && left + i < WIDTH) out[i] = sum / total;
    }
}
