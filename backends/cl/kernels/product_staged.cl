// A large product in float32, with constant weights; a stage holds them as [K, TILE_N]. A work-item sums
// ITEM_M rows that lie DOWN apart, and runs of 4 columns that lie ACROSS runs apart.

#define ACROSS (TILE_N / ITEM_N)
#define DOWN (TILE_M / ITEM_M)

INLINE void stage_weights(PARAMETERS, Tile tile, local uint4 *stage, uint start) {
    UNROLL for (int first = 0; first < W_CHUNKS; first += GROUP) {
        const uint chunk = first + get_local_id(0), k = start + chunk / (TILE_N / 4);
        const int n = min(tile.left + (int)(chunk % (TILE_N / 4) * 4), W_COLUMNS - 4);
        const bool exists = K % STAGE_K == 0 || k < K;
        if (W_CHUNKS % GROUP == 0 || chunk < W_CHUNKS)
            start_copy(stage + chunk, W + W_MATRIX(tile.matrix) + (exists ? k : 0) * W_STEP_K + n, 16, exists);
    }
}

KERNEL run(KERNEL_PARAMETERS) {
    STAGES;
    const Tile tile = own_tile(ARGUMENTS);
    const uint self = get_local_id(0), across = self % ACROSS, down = self / ACROSS % DOWN, slice = self / ACROSS / DOWN;
    Run sums[ITEM_M][ITEM_N / 4];
    UNROLL for (int i = 0; i < ITEM_M; i++) UNROLL for (int j = 0; j < ITEM_N / 4; j++) sums[i][j].all = 0;
    FOR_STAGES({
        REFILL();
        UNROLL for (int chunk = 0; chunk < 4; chunk++) {
            Run x[ITEM_M];
            UNROLL for (int i = 0; i < ITEM_M; i++)
                x[i].all = as_float4(stage[(slice * TILE_M + i * DOWN + down) * X_PITCH + chunk]);
            UNROLL for (int k = 0; k < 4; k++)
                UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
                    const uint line = slice * STEP + chunk * 4 + k;
                    const Run weights = {as_float4(stage[X_CHUNKS + line * (TILE_N / 4) + j * ACROSS + across])};
                    UNROLL for (int i = 0; i < ITEM_M; i++) multiply_add(&sums[i][j], x[i].at[k], weights);
                }
        }
    })
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < ITEM_N / 4; j++)
            deliver(ARGUMENTS, tile, (local ACC *)stages, slice, i * DOWN + down, (j * ACROSS + across) * 4, sums[i][j].at);
    collect(ARGUMENTS, tile, (local ACC *)stages);
}
