// A large product of halves on Hopper, with constant weights. Each 64 rows of the tile have four warps. A stage holds
// two steps of K: x as [row, 8 chunks], and then the weights as [step, column, 4 chunks].

#define STAGE_K 64
#define X_CHUNKS (TILE_M * 8)
#define STAGE (X_CHUNKS + TILE_N * 8)
#define X_TURNS 4
// With stages to spare, the products of one still run while the work-group meets for the next.
#define LAG (STEPS > 3)
#define AHEAD (STEPS - 1 - LAG)

// Eight lines spread a chunk over all banks.
#define SWIZZLED(line, chunk, chunks) ((line) * (chunks) + ((chunk) ^ (line) * (chunks) / 8 % (chunks)))

INLINE void fill(PARAMETERS, Tile tile, const Row *rows, local uint4 *stage, uint start) {
    const uint self = get_local_id(0);
    if (start < END_K(tile)) {
        local uint4 *own = stage + SWIZZLED(self / 8, self % 8, 8);
        UNROLL for (int turn = 0; turn < X_TURNS; turn++)
            UNROLL for (int part = 0; part < DEPTH / X_WIDTH; part++) {
                int at;
                const bool exists = locate(ARGUMENTS, rows[turn], start + self % 8 * DEPTH + part * X_WIDTH, &at);
                start_copy((local X_BITS *)(own + turn * GROUP) + part, X + (exists ? at : 0), sizeof(X_BITS), exists);
            }
        global const uint4 *steps = (global const uint4 *)(W + W_MATRIX(tile.matrix)) + start / 32 * 128 + self % 128;
        own = stage + X_CHUNKS + SWIZZLED(self % 128 / 4, self % 4, 4);
        UNROLL for (int first = 0; first < TILE_N / 16; first += GROUP / 128) {
            const uint piece = first + self / 128, panel = piece / 2, step = piece % 2;
            const int stored = min(tile.left / 32 + (int)panel, W_COLUMNS / 32 - 1);
            start_copy(own + step * TILE_N * 4 + panel * 128, steps + (stored * W_STEP_K + step) * 128, 16, true);
        }
    }
    END_BATCH();
}

KERNEL run(KERNEL_PARAMETERS) {
    LARGE_LOCAL(stages, USED_STAGES * STAGE * 16);
    const Tile tile = own_tile(ARGUMENTS);
    const uint self = get_local_id(0), own_x = warp_uniform(self / 128) * 64 * 8;
    Sums sums = {0};
    Row rows[X_TURNS];
    UNROLL for (int turn = 0; turn < X_TURNS; turn++) rows[turn] = row_of(ARGUMENTS, tile, (turn * GROUP + self) / 8);
    UNROLL for (int i = 0; i < AHEAD; i++) fill(ARGUMENTS, tile, rows, stages + i * STAGE, FIRST_K(tile) + i * STAGE_K);
    _Pragma("nounroll")
    for (uint start = FIRST_K(tile), full = 0, free = AHEAD; start < END_K(tile); start += STAGE_K) {
        AWAIT_BATCHES(AHEAD - 1);
        PUBLISH();
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint2 x = describe(stages + full * STAGE + own_x, 8);
        const uint2 weights = describe(stages + full * STAGE + X_CHUNKS, 4);
        BEGIN_PRODUCTS();
        UNROLL for (int i = 0; i < 4; i++)
            start_product(sums.of[0], x + (uint2)(2 * i, 0), weights + (uint2)(i / 2 * TILE_N * 4 + i % 2 * 2, 0));
        END_PRODUCTS();
        fill(ARGUMENTS, tile, rows, stages + free * STAGE, start + AHEAD * STAGE_K);
        AWAIT_PRODUCTS(LAG);
        full = full == STEPS - 1 ? 0 : full + 1;
        free = free == STEPS - 1 ? 0 : free + 1;
    }
    AWAIT_PRODUCTS(0);
    FOR_FOURS UNROLL for (int cell = 0; cell < 4; cell++) SETTLE(sums.of[i][j][cell]);
    deliver_warp(ARGUMENTS, tile, 0, 0, self / 32 * 16, 0, &sums);
}
