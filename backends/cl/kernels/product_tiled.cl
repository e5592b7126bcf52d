// A product through local memory, for large results. STEPS chunks of K are staged at a time, while the
// next are on their way in registers. A work-item sums ITEM_M x ITEM_N in blocks of 4 x 4 that lie a
// work-group's width apart, so that neighbours read neighbouring words.

#define TILE_K (STEPS * WORDS)
#define ACROSS (TILE_N / ITEM_N)
#define DOWN (TILE_M / ITEM_M)
#define X_TURNS TILES(TILE_M * STEPS, GROUP)
#define W_TURNS TILES(TILE_K * TILE_N / 4, GROUP)

typedef VECTOR(ACC, 4) Four;

typedef struct {
    Four x[TILE_K][TILE_M / 4 + 1], weights[TILE_K][TILE_N / 4];
} Staged;

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(Staged, staged, 1);
    Tile tile = own_tile(ARGUMENTS);
    TAKE_STATISTIC(tile);
    const uint self = get_local_id(0), across = place_in_tile(self, ACROSS).x, down = place_in_tile(self, ACROSS).y;

    Row rows[X_TURNS];
    Chunk next_x[X_TURNS];
    Run next_weights[W_TURNS], sums[ITEM_M][ITEM_N / 4], totals[ITEM_M][ITEM_N / 4];
    int row_sums[ITEM_M] = {0};
    UNROLL for (int turn = 0; turn < X_TURNS; turn++) rows[turn] = row_of(ARGUMENTS, tile, (turn * GROUP + self) / STEPS);
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) sums[i][j].all = totals[i][j].all = 0;

#define FETCH(start)                                                                              \
    UNROLL for (int turn = 0; turn < X_TURNS; turn++)                                             \
        next_x[turn] = load_x(ARGUMENTS, tile, rows[turn], (start) + self % STEPS * DEPTH);             \
    UNROLL for (int turn = 0; turn < W_TURNS; turn++) {                                           \
        const uint cell = turn * GROUP + self, word = cell / (TILE_N / 4) % TILE_K;               \
        next_weights[turn] =                                                                      \
            load_weights(ARGUMENTS, tile, (start) + word * PER_WORD, tile.left + cell % (TILE_N / 4) * 4); \
    }

    FETCH(0)
    for (uint start = 0; start < K; start += STEPS * DEPTH) {
        UNROLL for (int turn = 0; turn < X_TURNS; turn++) {
            const uint m = (turn * GROUP + self) / STEPS;
            if (TILE_M * STEPS % GROUP == 0 || m < TILE_M)
                UNROLL for (int word = 0; word < WORDS; word++)
                    ((local ACC *)staged->x[self % STEPS * WORDS + word])[m] = X_WORD(next_x[turn], word);
        }
        UNROLL for (int turn = 0; turn < W_TURNS; turn++) {
            const uint cell = turn * GROUP + self;
            if (TILE_K * TILE_N / 4 % GROUP == 0 || cell < TILE_K * TILE_N / 4)
                staged->weights[cell / (TILE_N / 4)][cell % (TILE_N / 4)] = next_weights[turn].all;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (start + STEPS * DEPTH < K) {
            FETCH(start + STEPS * DEPTH)
        }
        UNROLL for (int word = 0; word < TILE_K; word++) {
            Run x[ITEM_M / 4], weights[ITEM_N / 4];
            UNROLL for (int i = 0; i < ITEM_M / 4; i++) x[i].all = staged->x[word][i * DOWN + down];
            UNROLL for (int j = 0; j < ITEM_N / 4; j++) weights[j].all = staged->weights[word][j * ACROSS + across];
            UNROLL for (int i = 0; i < ITEM_M; i++) {
                UNROLL for (int j = 0; j < ITEM_N / 4; j++) multiply_add(&sums[i][j], x[i / 4].at[i % 4], weights[j]);
#if ROW_SUMS
                row_sums[i] = dot4(x[i / 4].at[i % 4], ONES, row_sums[i]);
#endif
            }
        }
#if LONG_SUMS
        if (ENDS_BLOCK(start, STEPS * DEPTH, STEPS * DEPTH))
            UNROLL for (int i = 0; i < ITEM_M; i++)
                UNROLL for (int j = 0; j < ITEM_N / 4; j++) CARRY_ALL(totals[i][j].at, sums[i][j].at, 4);
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
            const int m = (i / 4 * DOWN + down) * 4 + i % 4, n = (j * ACROSS + across) * 4;
#if LONG_SUMS
            sums[i][j].all += totals[i][j].all;
#endif
#if ROW_SUMS
            settle(ARGUMENTS, tile, n, sums[i][j].at, row_sums[i]);
#endif
            deliver(ARGUMENTS, tile, 0, 0, m, n, sums[i][j].at);
        }
}
