// A product on tensor cores in which each warp reads through the cache, and the warps may split K.

#define STEP (4 * DEPTH)

// For one instruction of the panel at column n of the tile, in the step that starts at k.
INLINE Fragment load_fragment(PARAMETERS, Tile tile, int k, int n, int instruction, int lane) {
    Fragment fragment;
#if W_IN_FRAGMENTS
    const int panel = min((tile.left + n) / 32, W_COLUMNS / 32 - 1);
    global const uint4 *steps = (global const uint4 *)(W + W_MATRIX(tile.matrix));
    fragment.bits = (steps + (panel * W_STEP_K + (uint)k / STEP) * 128)[instruction * 32 + lane];
#else
    const int column = min(tile.left + n + lane / 8 * 8 + instruction * 2 + lane / 4 % 2, N - 1);
    UNROLL for (int part = 0; part < DEPTH / W_WIDTH; part++) {
        const int at = k + lane % 4 * DEPTH + part * W_WIDTH;
        fragment.parts[part] = 0;
        if (at < K) fragment.parts[part] = READ(W, W_MATRIX(tile.matrix) + at * W_STEP_K + column * W_STEP_N);
    }
#endif
    return fragment;
}

KERNEL run(KERNEL_PARAMETERS) {
    PARTIAL_SUMS;
    Tile tile = own_tile(ARGUMENTS);
    TAKE_STATISTIC(tile);
    const uint self = get_local_id(0), lane = self % 32, warp = self / 32;
    const int n = warp % ACROSS * ITEM_N, slice = warp / ACROSS % SLICES, m = warp / ACROSS / SLICES * ITEM_M;
    Sums sums = {0}, totals = {0};

    Row rows[BANDS];
    UNROLL for (int i = 0; i < BANDS; i++) rows[i] = row_of(ARGUMENTS, tile, m + 8 * i + lane / 4);
    for (uint start = slice * STEPS * STEP; start < K; start += SLICES * STEPS * STEP) {
        Chunk x[STEPS][BANDS];
        Fragment weights[STEPS][PANELS * 4];
        UNROLL for (int step = 0; step < STEPS; step++) {
            const int k = start + step * STEP;
            UNROLL for (int i = 0; i < BANDS; i++) x[step][i] = load_x(ARGUMENTS, tile, rows[i], k + lane % 4 * DEPTH);
            UNROLL for (int j = 0; j < PANELS * 4; j++)
                weights[step][j] = load_fragment(ARGUMENTS, tile, k, n + j / 4 * 32, j % 4, lane);
        }
        UNROLL for (int step = 0; step < STEPS; step++) multiply_step(ARGUMENTS, &sums, x[step], weights[step]);
#if LONG_SUMS
        if (ENDS_BLOCK(start, SLICES * STEPS * STEP, 2 * STEPS)) FOR_FOURS CARRY_ALL(totals.of[i][j], sums.of[i][j], 4);
#endif
    }
#if LONG_SUMS
    FOR_FOURS ADD_ALL(totals.of[i][j], sums.of[i][j], 4);
#endif
    deliver_warp(ARGUMENTS, tile, partial, slice, m, n, &sums);
    collect(ARGUMENTS, tile, partial);
}
