// Attention on any device. A work-group takes QUERIES rows and LANES * V_WIDTH columns, and keeps one BLOCK of
// their scores in local memory. Each key of it has a work-item in the first product, and each row a team in the
// softmax. In the second product LANES neighbours take a row of V, and the SHARES of them take the keys in turn.
//
// With WEIGHTS, a formula `weight` follows the softmax. There is then only one block.

#define SHARES (GROUP / LANES)
#define AHEAD 4  // rows of V whose loads are in flight together
#define CELLS (QUERIES * (BLOCK > GROUP * V_WIDTH ? BLOCK : GROUP * V_WIDTH))

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(float, table, CELLS + QUERIES);
    SHARED(float, board);
    const uint self = get_local_id(0), team = self / TEAM, across = TILES(COLUMNS, LANES * V_WIDTH);
    const uint down = TILES(M, QUERIES), matrix = GROUP_ID / across / down;
    const int top = GROUP_ID / across % down * QUERIES, left = GROUP_ID % across * LANES * V_WIDTH;
    const int column = min(left + (int)(self % LANES) * V_WIDTH, COLUMNS - V_WIDTH);
    const int end = END_SEEN(min(top + QUERIES, M) - 1);
    local float *own = table + team * BLOCK, *factors = table + CELLS;
    float largest = -INFINITY, total = 0, mixed[QUERIES][V_WIDTH] = {{0}};

    for (int start = FIRST_SEEN(top); start < end; start += BLOCK) {
        const int count = min(end - start, BLOCK);
        for (int key = self; key < count; key += GROUP) {
            global const K_T *keys = K_ROW(start + key);
            float sums[QUERIES] = {0};
            _Pragma("unroll 8") for (int d = 0; d < DEPTH; d += Q_WIDTH) {
                const K_LANES k = {*(global const K_BITS *)(keys + d * K_STEP_ALONG)};
                UNROLL for (int i = 0; i < QUERIES; i++) {
                    const Q_LANES q = {READ(Q, Q_MATRIX(matrix) + min(top + i, M - 1) * Q_STEP + d)};
                    UNROLL for (int lane = 0; lane < Q_WIDTH; lane++)
                        sums[i] = add_product(Q_VALUE(q.at[lane]), K_VALUE(k.at[lane]), sums[i]);
                }
            }
            UNROLL for (int i = 0; i < QUERIES; i++)
                table[i * BLOCK + key] = visible_score(ARGUMENTS, matrix, top + i, start + key, sums[i]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        float next = largest, sum = 0;
        for (int key = MEMBER; key < count; key += TEAM) next = COMBINE_max(next, own[key]);
        GATHER(board, next, COMBINE_max);
        for (int key = MEMBER; key < count; key += TEAM) sum += own[key] = exp(own[key] - shift_for(next));
        GATHER(board, sum, COMBINE_sum);
        const float fading = exp(largest - shift_for(next));
        largest = next;
        total = total * fading + sum;
#if WEIGHTS
        const uint row = matrix * M + min(top + (int)team, M - 1);
        for (int key = MEMBER; key < count; key += TEAM) own[key] = weight(ARGUMENTS, row, key, own[key] / total);
        total = 1;
#endif
        if (MEMBER == 0) factors[team] = fading;
        barrier(CLK_LOCAL_MEM_FENCE);

        float sums[QUERIES][V_WIDTH] = {{0}};
        for (int first = self / LANES * AHEAD; first < count; first += SHARES * AHEAD) {
            V_LANES values[AHEAD];
            UNROLL for (int j = 0; j < AHEAD; j++) {
                const int key = start + min(first + j, count - 1);
                values[j].bits = *(global const V_BITS *)(V_ROW(key) + column * V_STEP_ALONG);
            }
            UNROLL for (int j = 0; j < AHEAD; j++)
                if (first + j < count)
                    UNROLL for (int i = 0; i < QUERIES; i++)
                        UNROLL for (int lane = 0; lane < V_WIDTH; lane++)
                            sums[i][lane] =
                                add_product(table[i * BLOCK + first + j], V_VALUE(values[j].at[lane]), sums[i][lane]);
        }
        UNROLL for (int i = 0; i < QUERIES; i++)
            UNROLL for (int lane = 0; lane < V_WIDTH; lane++)
                mixed[i][lane] = add_product(mixed[i][lane], factors[i], sums[i][lane]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL for (int i = 0; i < QUERIES; i++)
        UNROLL for (int lane = 0; lane < V_WIDTH; lane++) table[(i * GROUP + self) * V_WIDTH + lane] = mixed[i][lane];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int cell = MEMBER; cell < LANES * V_WIDTH; cell += TEAM) {
        float result = 0;
        for (int share = 0; share < SHARES; share++) result += table[(team * GROUP + share * LANES) * V_WIDTH + cell];
        result = UNLESS_BLIND(total, result / total);
        if (top + team < M && left + cell < COLUMNS) finish(ARGUMENTS, matrix * M + top + team, left + cell, &result);
    }
}
