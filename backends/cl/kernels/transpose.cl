// Copies matrices that lie by columns in X to matrices that lie by rows in OUT. A tile goes through
// local memory, so that both sides are walked in the order of their addresses.

#define PITCH (TILE_COLUMNS | 1)
#define TURNS TILES(TILE_ROWS * TILE_COLUMNS, GROUP)

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(X_T, tile, TILE_ROWS * PITCH);
    const uint across = TILES(COLUMNS, TILE_COLUMNS), down = TILES(ROWS, TILE_ROWS), group = GROUP_ID;
    const int left = group % across * TILE_COLUMNS, top = group / across % down * TILE_ROWS;
    const int rows = min(ROWS - top, TILE_ROWS), columns = min(COLUMNS - left, TILE_COLUMNS);
    const uint matrix = group / across / down;
    global const X_T *from = X + X_MATRIX(matrix) + left * X_STEP + top;
    global OUT_T *to = OUT + OUT_MATRIX(matrix) + top * OUT_STEP + left;

    X_T held[TURNS];
    UNROLL for (uint turn = 0; turn < TURNS; turn++) {
        const uint cell = turn * GROUP + get_local_id(0);
        const int row = cell % TILE_ROWS, column = cell / TILE_ROWS;
        held[turn] = row < rows && column < columns ? from[column * X_STEP + row] : 0;
    }
    UNROLL for (uint turn = 0; turn < TURNS; turn++) {
        const uint cell = turn * GROUP + get_local_id(0);
        if (cell < TILE_ROWS * TILE_COLUMNS) tile[cell % TILE_ROWS * PITCH + cell / TILE_ROWS] = held[turn];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint turn = 0; turn < TURNS; turn++) {
        const uint cell = turn * GROUP + get_local_id(0);
        const int row = cell / TILE_COLUMNS, column = cell % TILE_COLUMNS;
        if (row < rows && column < columns) to[row * OUT_STEP + column] = tile[row * PITCH + column];
    }
}
