// What the staged products share. Local memory has STEPS stages, each with four chunks of K for every slice:
// first x [slice, row, X_PITCH chunks], then the weights. All stages but the one in use are being filled.

#define STEP (4 * DEPTH)
#define STAGE_K (SLICES * STEP)
#define X_PITCH (MMA ? 4 : 5)  // so that the chunks which a warp reads together lie in different banks
#define X_CHUNKS (SLICES * TILE_M * X_PITCH)
#define W_CHUNKS (SLICES * TILE_N * 4)
#define STAGE (X_CHUNKS + W_CHUNKS)
#define ROWS_A_TURN (GROUP / (4 * SLICES))
#define X_TURNS TILES(TILE_M, ROWS_A_TURN)
// The slices' sums take the place of the stages in the end.
#define SUM_CHUNKS (SLICES > 1 ? SLICES * TILE_M * TILE_N / 4 : 0)
#define STAGES LOCAL(uint4, stages, STEPS * STAGE > SUM_CHUNKS ? STEPS * STAGE : SUM_CHUNKS)

INLINE void stage_weights(PARAMETERS, Tile tile, local uint4 *stage, uint start);

INLINE void stage_x(PARAMETERS, const Row *rows, local uint4 *stage, uint start) {
    const uint self = get_local_id(0), chunk = self % (4 * SLICES);
    UNROLL for (int turn = 0; turn < X_TURNS; turn++) {
        const uint m = turn * ROWS_A_TURN + self / (4 * SLICES);
        if (TILE_M % ROWS_A_TURN && m >= TILE_M) break;
        local X_BITS *to = (local X_BITS *)(stage + (chunk / 4 * TILE_M + m) * X_PITCH + chunk % 4);
        UNROLL for (int part = 0; part < DEPTH / X_WIDTH; part++) {
            int at;
            const bool exists = locate(ARGUMENTS, rows[turn], start + chunk * DEPTH + part * X_WIDTH, &at);
            if (FLOATING || exists)
                start_copy(to + part, X + (exists ? at : 0), sizeof(X_BITS), exists);
            else
                to[part] = (X_BITS)(X_PADDING);
        }
    }
}

INLINE void fill(PARAMETERS, Tile tile, const Row *rows, local uint4 *stage, uint start) {
    if (start < END_K(tile)) {
        stage_x(ARGUMENTS, rows, stage, start);
        stage_weights(ARGUMENTS, tile, stage + X_CHUNKS, start);
    }
    END_BATCH();
}

// Runs the statement with each `stage` in turn, once it is full.
#define FOR_STAGES(statement)                                                                            \
    Row rows[X_TURNS];                                                                                   \
    UNROLL for (int turn = 0; turn < X_TURNS; turn++)                                                    \
        rows[turn] = row_of(ARGUMENTS, tile, turn * ROWS_A_TURN + get_local_id(0) / (4 * SLICES));       \
    UNROLL for (int i = 0; i < STEPS - 1; i++)                                                           \
        fill(ARGUMENTS, tile, rows, stages + i * STAGE, FIRST_K(tile) + i * STAGE_K);                    \
    _Pragma("nounroll")                                                                                  \
    for (uint start = FIRST_K(tile), full = 0, used = STEPS - 1; start < END_K(tile); start += STAGE_K) { \
        AWAIT_BATCHES(STEPS - 2);                                                                        \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                    \
        local const uint4 *stage = stages + full * STAGE;                                                \
        statement;                                                                                        \
        used = full;                                                                                     \
        full = full == STEPS - 1 ? 0 : full + 1;                                                         \
    }                                                                                                    \
    if (SLICES > 1) barrier(CLK_LOCAL_MEM_FENCE);

// For that statement to call, once its first reads are under way.
#define REFILL() fill(ARGUMENTS, tile, rows, stages + used * STAGE, start + (STEPS - 1) * STAGE_K)
