// Softmax, its logarithm, standardization or a `Rescale` along the rows of X [TEAMS, COLUMNS]. A team takes a row.

// Runs the statement with each `value` of this member's share of the row.
#define FOR_SHARE(statement, after)                                                  \
    for (uint first = 0; first < COLUMNS; first += TEAM * X_WIDTH) {                 \
        const uint column = first + MEMBER * X_WIDTH;                                \
        if (COLUMNS % (TEAM * X_WIDTH) && column >= COLUMNS) break;                  \
        const X_LANES x = X_AT(row, column, COLUMNS);                                \
        UNROLL for (int lane = 0; lane < X_WIDTH; lane++) {                          \
            const float value = X_VALUE(x.at[lane]);                                 \
            statement;                                                               \
        }                                                                            \
        after;                                                                       \
    }
#define STORE_SHARE(formula) \
    if (TEAM_INDEX < TEAMS) FOR_SHARE(results[lane] = (formula), finish(ARGUMENTS, row, column, results))

// A team of one may add a very long row.
INLINE void add(float *sum, float *lost, float term) {
    *lost += term;
    carry(sum, lost);
}

KERNEL run(KERNEL_PARAMETERS) {
    SHARED(float, board);
    const uint row = min(TEAM_INDEX, (uint)TEAMS - 1);
    float results[X_WIDTH], sum = 0, lost = 0;
#ifdef PARTS
    if (TEAM_INDEX < TEAMS)
        for (int column = MEMBER * PARTIAL_WIDTH; column < COLUMNS; column += TEAM * PARTIAL_WIDTH)
            add_parts(ARGUMENTS, row, column);
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
#if SOFTMAX
    float largest = -INFINITY;
    FOR_SHARE(largest = COMBINE_max(largest, value * BETA), );
    GATHER(board, largest, COMBINE_max);
#if LOGARITHM
    float ties = 0;  // summed apart: beside their ones, small powers would lose their digits
    FOR_SHARE(if (value * BETA - largest == 0) ties++; else add(&sum, &lost, exp(value * BETA - largest)), );
    GATHER(board, ties, COMBINE_sum);
    GATHER(board, sum, COMBINE_sum);
    const float shift = log1p(ties - 1 + sum);
    STORE_SHARE(value * BETA - largest - shift);
#else
    FOR_SHARE(add(&sum, &lost, exp(value * BETA - largest)), );
    GATHER(board, sum, COMBINE_sum);
    const float scale = 1 / sum;
    STORE_SHARE(exp(value * BETA - largest) * scale);
#endif
#elif RESCALE
    FOR_SHARE(add(&sum, &lost, value), );
    GATHER(board, sum, COMBINE_sum);
    const float result = statistic(ARGUMENTS, row, 0, sum);
    STORE_SHARE(result);
#else
    FOR_SHARE(add(&sum, &lost, value), );
    GATHER(board, sum, COMBINE_sum);
    const float mean = sum / COLUMNS;
    sum = lost = 0;
    FOR_SHARE(add(&sum, &lost, (value - mean) * (value - mean)), );
    GATHER(board, sum, COMBINE_sum);
    const float scale = 1 / sqrt(sum / COLUMNS + EPSILON);
    STORE_SHARE((value - mean) * scale);
#endif
}
