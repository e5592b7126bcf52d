// A large product on tensor cores, with constant weights. A stage holds them as they lie in global memory:
// [slice, panel, instruction, lane].

INLINE void stage_weights(PARAMETERS, Tile tile, local uint4 *stage, uint start) {
    global const uint4 *steps = (global const uint4 *)(W + W_MATRIX(tile.matrix)) + start / STEP * 128;
    UNROLL for (int first = 0; first < W_CHUNKS; first += GROUP) {
        const uint chunk = first + get_local_id(0), slice = chunk / (TILE_N * 4);
        const int panel = min(tile.left / 32 + (int)(chunk / 128 % (TILE_N / 32)), W_COLUMNS / 32 - 1);
        if (W_CHUNKS % GROUP == 0 || chunk < W_CHUNKS)
            start_copy(stage + chunk, steps + (panel * W_STEP_K + slice) * 128 + chunk % 128, 16, true);
    }
}

KERNEL run(KERNEL_PARAMETERS) {
    STAGES;
    const Tile tile = own_tile(ARGUMENTS);
    const uint self = get_local_id(0), lane = self % 32, warp = self / 32;
    const int n = warp % ACROSS * ITEM_N, slice = warp / ACROSS % SLICES, m = warp / ACROSS / SLICES * ITEM_M;
    Sums sums = {0};
    FOR_STAGES({
        Chunk x[BANDS];
        Fragment weights[PANELS * 4];
        UNROLL for (int j = 0; j < PANELS * 4; j++)
            weights[j].bits = stage[X_CHUNKS + (slice * TILE_N + n) * 4 + j * 32 + lane];
        UNROLL for (int i = 0; i < BANDS; i++) x[i].bits = stage[(slice * TILE_M + m + 8 * i) * 4 + lane];
        REFILL();
        multiply_step(ARGUMENTS, &sums, x, weights);
    })
    deliver_warp(ARGUMENTS, tile, (local ACC *)stages, slice, m, n, &sums);
    collect(ARGUMENTS, tile, (local ACC *)stages);
}
