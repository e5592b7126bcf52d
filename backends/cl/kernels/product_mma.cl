// A product on tensor cores. A warp sums ITEM_M x ITEM_N, and takes 64 bytes of K a step.
//
// The order of K does not matter if both sides agree, so lane 4 * g + t takes the step's t-th chunk of its
// rows and columns in one load. Columns come in panels of 32, dealt to the four instructions so that the
// lane ends up with the 8 neighbours from 8 * t on. Constant weights are laid out for that:
// [panel, step, instruction, lane, 16 bytes].
//
// Each warp reads through the cache, and the warps may split K. Staging through local memory with
// `cp.async` was slower on an H200, whose OpenCL driver gives a work-group only 48 KiB.

#define STEP (4 * DEPTH)
#define BANDS (ITEM_M / 8)
#define PANELS (ITEM_N / 32)
#define ACROSS (TILE_N / ITEM_N)

typedef union {
    uint4 bits;
    int words[4];
    W_BITS parts[16 / sizeof(W_BITS)];
} Fragment;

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

typedef struct {
    ACC of[BANDS / 2][PANELS * 4][4];
    ACC rows[BANDS / 2][4];
} Sums;
#define FOR_FOURS UNROLL for (int i = 0; i < BANDS / 2; i++) UNROLL for (int j = 0; j < PANELS * 4; j++)

INLINE void multiply_step(Sums *sums, const Chunk *x, const Fragment *weights) {
    UNROLL for (int word = 0; word < 4; word += 2)
        UNROLL for (int i = 0; i < BANDS / 2; i++) {
            int a[4];
            UNROLL for (int j = 0; j < 4; j++) a[j] = x[2 * i + j % 2].words[word + j / 2] ^ SIGN_BITS;
            UNROLL for (int j = 0; j < PANELS * 4; j++)
                mma(sums->of[i][j], a, weights[j].words[word], weights[j].words[word + 1]);
#if ROW_SUMS
            mma(sums->rows[i], a, ONES, ONES);
#endif
        }
}

KERNEL run(KERNEL_PARAMETERS) {
    PARTIAL_SUMS;
    const Tile tile = own_tile(ARGUMENTS);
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
            UNROLL for (int i = 0; i < BANDS; i++) x[step][i] = load_x(ARGUMENTS, rows[i], k + lane % 4 * DEPTH);
            UNROLL for (int j = 0; j < PANELS * 4; j++)
                weights[step][j] = load_fragment(ARGUMENTS, tile, k, n + j / 4 * 32, j % 4, lane);
        }
        UNROLL for (int step = 0; step < STEPS; step++) multiply_step(&sums, x[step], weights[step]);
#if LONG_SUMS
        if (ENDS_BLOCK(start, SLICES * STEPS * STEP, 2 * STEPS)) FOR_FOURS CARRY_ALL(totals.of[i][j], sums.of[i][j], 4);
#endif
    }
#if LONG_SUMS
    FOR_FOURS ADD_ALL(totals.of[i][j], sums.of[i][j], 4);
#endif

    UNROLL for (int i = 0; i < BANDS; i++)
        UNROLL for (int panel = 0; panel < PANELS; panel++) {
            const int column = n + panel * 32 + lane % 4 * RUN;
            ACC results[RUN];
            UNROLL for (int j = 0; j < RUN; j++) results[j] = sums.of[i / 2][panel * 4 + j / 2][i % 2 * 2 + j % 2];
#if ROW_SUMS
            settle(ARGUMENTS, tile, column, results, sums.rows[i / 2][i % 2 * 2]);
#endif
            deliver(ARGUMENTS, tile, partial, slice, m + 8 * i + lane / 4, column, results);
        }
    collect(ARGUMENTS, tile, partial);
}
