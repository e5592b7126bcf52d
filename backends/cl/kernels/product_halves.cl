// As product_direct.cl, in `cl_khr_fp16`'s arithmetic, which is twice as fast on mobile GPUs. x and the constant
// weights are halves. A work-item sums about 32 terms as halves, and then adds that to its float32 sums.

#define ACROSS (TILE_N / RUN)
#define ROUNDS_A_BLOCK TILES(32, STEPS * DEPTH)

typedef union {
    W_BITS bits;
    VECTOR(HALF, RUN) all;
    HALF at[RUN];
} Halves;

KERNEL run(KERNEL_PARAMETERS) {
    _Pragma("OPENCL FP_CONTRACT ON")
    PARTIAL_SUMS;
    Tile tile = own_tile(ARGUMENTS);
    TAKE_STATISTIC(tile);
    const uint self = get_local_id(0), round = STEPS * SLICES * DEPTH;
    const int n = self % ACROSS * RUN, slice = self / ACROSS % SLICES, m = self / ACROSS / SLICES * ITEM_M;
    const int column = min(tile.left + n, W_COLUMNS - RUN);
#if SLICES == 1
    if ((uint)tile.top + m >= M || (uint)tile.left + n >= N) return;
#endif

    Row rows[ITEM_M];
    float sums[ITEM_M][RUN] = {{0}};
    UNROLL for (int i = 0; i < ITEM_M; i++) rows[i] = row_of(ARGUMENTS, tile, m + i);
    for (uint block = slice * STEPS * DEPTH; block < K; block += ROUNDS_A_BLOCK * round) {
        Halves recent[ITEM_M];
        UNROLL for (int i = 0; i < ITEM_M; i++) recent[i].bits = 0;
        for (uint start = block; start < min(block + ROUNDS_A_BLOCK * round, (uint)K); start += round)
            UNROLL for (int k = 0; k < STEPS * DEPTH; k += DEPTH) {
                union { Chunk chunk; HALF at[DEPTH]; } x[ITEM_M];
                UNROLL for (int i = 0; i < ITEM_M; i++) x[i].chunk = load_x(ARGUMENTS, tile, rows[i], start + k);
                UNROLL for (int j = 0; j < DEPTH; j++) {
                    Halves weights = {0};
                    if (IN_K(start + k + j)) weights.bits = READ(W, W_MATRIX(tile.matrix) + (start + k + j) * W_STEP_K + column);
                    UNROLL for (int i = 0; i < ITEM_M; i++) recent[i].all += x[i].at[j] * weights.all;
                }
            }
        UNROLL for (int i = 0; i < ITEM_M; i++)
            UNROLL for (int lane = 0; lane < RUN; lane++) sums[i][lane] += (float)recent[i].at[lane];
    }
    UNROLL_STORES for (int i = 0; i < ITEM_M; i++) deliver(ARGUMENTS, tile, partial, slice, m + i, n, sums[i]);
    collect(ARGUMENTS, tile, partial);
}
