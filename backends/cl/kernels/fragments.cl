// What the products on tensor cores share. A warp sums ITEM_M x ITEM_N, and takes 64 bytes of K a step.
//
// The order of K does not matter if both sides agree, so lane 4 * g + t takes the step's t-th chunk of its
// rows and columns in one load. Columns come in panels of 32, dealt to the four instructions so that the
// lane ends up with the 8 neighbours from 8 * t on. Constant weights are laid out for that:
// [panel, step, instruction, lane, 16 bytes].

#define BANDS (ITEM_M / 8)
#define PANELS (ITEM_N / 32)
#define ACROSS (TILE_N / ITEM_N)

typedef union {
    uint4 bits;
    int words[4];
    W_BITS parts[16 / sizeof(W_BITS)];
} Fragment;

typedef struct {
    ACC of[BANDS / 2][PANELS * 4][4];
    ACC rows[BANDS / 2][4];
} Sums;
#define FOR_FOURS UNROLL for (int i = 0; i < BANDS / 2; i++) UNROLL for (int j = 0; j < PANELS * 4; j++)

INLINE void multiply_step(PARAMETERS, Sums *sums, const Chunk *x, const Fragment *weights) {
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

// Of the warp whose sums start at row m and column n of the tile.
INLINE void deliver_warp(PARAMETERS, Tile tile, local ACC *partial, int slice, int m, int n, const Sums *sums) {
    const uint lane = get_local_id(0) % 32;
    UNROLL for (int i = 0; i < BANDS; i++)
        UNROLL for (int panel = 0; panel < PANELS; panel++) {
            const int column = n + panel * 32 + lane % 4 * RUN;
            ACC results[RUN];
            UNROLL for (int j = 0; j < RUN; j++) results[j] = sums->of[i / 2][panel * 4 + j / 2][i % 2 * 2 + j % 2];
#if ROW_SUMS
            settle(ARGUMENTS, tile, column, results, sums->rows[i / 2][i % 2 * 2]);
#endif
            deliver(ARGUMENTS, tile, partial, slice, m + 8 * i + lane / 4, column, results);
        }
}
