// softmax(Q K) V for matrices Q [M, DEPTH], K [DEPTH, KEYS] and V [KEYS, COLUMNS]. A work-group takes
// QUERIES rows, and keeps their scores in local memory. It has as many teams, which take a row each in the
// softmax and a share of the keys in the second product. `score` and `weight` finish the first two stages.

#define AHEAD 8  // rows of V whose loads are in flight together

KERNEL run(KERNEL_PARAMETERS) {
    local float weights[QUERIES][MOST_KEYS], partial[QUERIES][GROUP];
    SHARED(float, board);
    const uint down = TILES(M, QUERIES), matrix = get_group_id(0) / down, team = get_local_id(0) / TEAM;
    const int top = get_group_id(0) % down * QUERIES;

    for (int key = get_local_id(0); key < KEYS; key += GROUP) {
        float sums[QUERIES] = {0};
        _Pragma("unroll 8") for (int d = 0; d < DEPTH; d += Q_WIDTH) {
            const K_LANES k = {READ(K, K_MATRIX(matrix) + key * K_STEP + d * (K_WIDTH > 1 ? 1 : K_STEP_DEPTH))};
            UNROLL for (int i = 0; i < QUERIES; i++) {
                const Q_LANES q = {READ(Q, Q_MATRIX(matrix) + min(top + i, M - 1) * Q_STEP + d)};
                UNROLL for (int lane = 0; lane < Q_WIDTH; lane++)
                    sums[i] = fma(Q_VALUE(q.at[lane]), K_VALUE(k.at[lane]), sums[i]);
            }
        }
        UNROLL for (int i = 0; i < QUERIES; i++)
            weights[i][key] = BETA * score(ARGUMENTS, matrix * M + min(top + i, M - 1), key, sums[i]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint row = matrix * M + min(top + (int)team, M - 1);
    local float *own = weights[team];
    float largest = -INFINITY, sum = 0;
    for (int key = MEMBER; key < KEYS; key += TEAM) largest = COMBINE_max(largest, own[key]);
    GATHER(board, largest, COMBINE_max);
    for (int key = MEMBER; key < KEYS; key += TEAM) sum += own[key] = exp(own[key] - largest);
    GATHER(board, sum, COMBINE_sum);
    const float scale = 1 / sum;
    for (int key = MEMBER; key < KEYS; key += TEAM) own[key] = weight(ARGUMENTS, row, key, own[key] * scale);

    for (int left = 0; left < COLUMNS; left += TEAM) {
        barrier(CLK_LOCAL_MEM_FENCE);
        global const V_T *v = V + V_MATRIX(matrix) + min(left + MEMBER, COLUMNS - 1) * V_STEP_COLUMN;
        float sums[QUERIES] = {0};
        for (int first = team * AHEAD; first < KEYS; first += QUERIES * AHEAD) {
            V_T values[AHEAD];
            UNROLL for (int j = 0; j < AHEAD; j++) values[j] = v[min(first + j, KEYS - 1) * V_STEP];
            UNROLL for (int j = 0; j < AHEAD; j++)
                if (first + j < KEYS)
                    UNROLL for (int i = 0; i < QUERIES; i++)
                        sums[i] = fma(weights[i][first + j], V_VALUE(values[j]), sums[i]);
        }
        UNROLL for (int i = 0; i < QUERIES; i++) partial[i][get_local_id(0)] = sums[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        float result = 0;
        UNROLL for (int i = 0; i < QUERIES; i++) result += partial[team][i * TEAM + MEMBER];
        if (top + team < M && left + MEMBER < COLUMNS) finish(ARGUMENTS, row, left + MEMBER, &result);
    }
}
