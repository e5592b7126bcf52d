// Adds the PARTS of a product, X [PARTS, ITEMS * X_WIDTH], and finishes its rows of COLUMNS.

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, across = (uint)COLUMNS / X_WIDTH;
    if (item >= ITEMS) return;
    float results[X_WIDTH] = {0};
    UNROLL for (int part = 0; part < PARTS; part++) {
        const X_LANES x = {READ(X, (part * ITEMS + item) * X_WIDTH)};
        UNROLL for (int lane = 0; lane < X_WIDTH; lane++) results[lane] += x.at[lane];
    }
    finish(ARGUMENTS, item / across, item % across * X_WIDTH, results);
}
