// Adds the PARTS of a product, PARTIAL [PARTS, rows, COLUMNS], for a few neighbours in a row, and finishes them.

INLINE void add_parts(PARAMETERS, uint row, int column) {
    float results[PARTIAL_WIDTH] = {0};
    UNROLL for (int part = 0; part < PARTS; part++) {
        const PARTIAL_LANES x = {READ(PARTIAL, part * PART_SIZE + row * COLUMNS + column)};
        UNROLL for (int lane = 0; lane < PARTIAL_WIDTH; lane++) results[lane] += x.at[lane];
    }
    total_finish(ARGUMENTS, row, column, results);
}
