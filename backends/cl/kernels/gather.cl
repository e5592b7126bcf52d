// OUT[o, i, :] = X[o, INDICES[i], :], X_WIDTH elements a work-item. A bad index is reported and gives zeros.

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, runs = (uint)INNER / X_WIDTH;
    if (item >= ITEMS) return;
    const uint slice = item / runs;
    INDICES_T index = INDICES[slice % COUNT];
    if (index < 0) index += LENGTH;
    X_BITS bits = 0;
    if (index < 0 || index >= LENGTH)
        *STATUS = 1;
    else
        bits = READ(X, (slice / COUNT * LENGTH + (uint)index) * INNER + item % runs * X_WIDTH);
    WRITE(OUT, item * X_WIDTH) = bits;
}
