// A product that reads its operands straight through the cache: for small results, which fill the device
// only when K is split, and for devices whose local memory is no faster. A work-item sums ITEM_M x RUN.

#define ACROSS (TILE_N / RUN)

KERNEL run(KERNEL_PARAMETERS) {
    PARTIAL_SUMS;
    Tile tile = own_tile(ARGUMENTS);
    TAKE_STATISTIC(tile);
    const uint self = get_local_id(0);
    const int n = self % ACROSS * RUN, slice = self / ACROSS % SLICES, m = self / ACROSS / SLICES * ITEM_M;
#if SLICES == 1
    if ((uint)tile.top + m >= M || (uint)tile.left + n >= N) return;
#endif

    Row rows[ITEM_M];
    Run sums[ITEM_M], totals[ITEM_M];
    int row_sums[ITEM_M] = {0};
    UNROLL for (int i = 0; i < ITEM_M; i++) {
        rows[i] = row_of(ARGUMENTS, tile, m + i);
        sums[i].all = totals[i].all = 0;
    }
    for (uint start = slice * STEPS * DEPTH; start < K; start += STEPS * SLICES * DEPTH) {
        Chunk x[STEPS][ITEM_M];
        Run weights[STEPS][WORDS];
        UNROLL for (int step = 0; step < STEPS; step++) {
            const int k = start + step * DEPTH;
            UNROLL for (int i = 0; i < ITEM_M; i++) x[step][i] = load_x(ARGUMENTS, tile, rows[i], k);
            UNROLL for (int word = 0; word < WORDS; word++)
                weights[step][word] = load_weights(ARGUMENTS, tile, k + word * PER_WORD, tile.left + n);
        }
        UNROLL for (int step = 0; step < STEPS; step++)
            UNROLL for (int word = 0; word < WORDS; word++)
                UNROLL for (int i = 0; i < ITEM_M; i++) {
                    multiply_add(&sums[i], X_WORD(x[step][i], word), weights[step][word]);
#if ROW_SUMS
                    row_sums[i] = dot4(X_WORD(x[step][i], word), ONES, row_sums[i]);
#endif
                }
#if LONG_SUMS
        if (ENDS_BLOCK(start, STEPS * SLICES * DEPTH, STEPS * DEPTH))
            UNROLL for (int i = 0; i < ITEM_M; i++) CARRY_ALL(totals[i].at, sums[i].at, RUN);
#endif
    }
    UNROLL_STORES for (int i = 0; i < ITEM_M; i++) {
#if LONG_SUMS
        sums[i].all += totals[i].all;
#endif
#if ROW_SUMS
        settle(ARGUMENTS, tile, n, sums[i].at, row_sums[i]);
#endif
        deliver(ARGUMENTS, tile, partial, slice, m + i, n, sums[i].at);
    }
    collect(ARGUMENTS, tile, partial);
}
