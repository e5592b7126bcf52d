// A pass of a merge sort; see `Rank`. Each element finds its own rank in its longer span, so nothing waits.

#define SORTED(index) entry(ARGUMENTS, line, ORDER[PLACE(line, index, LENGTH)])

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, line = item / LENGTH, index = item % LENGTH;
    if (item >= ITEMS) return;
    const uint first = index / OUT_SPAN * OUT_SPAN, end = min(first + OUT_SPAN, (uint)LENGTH);
    uint rank = 0;
#ifdef ORDER
    // A binary search in each sorted span counts what precedes. MERGED of them wait for their loads together.
    const uint longest = min((uint)BEST, (uint)SPAN);
    if (index % SPAN >= longest) return;
    const Entry own = SORTED(index);
    for (uint start = first; start < end && rank < BEST; start += min((uint)MERGED * SPAN, end - start)) {
        uint before[MERGED] = {0};
        for (uint step = 1u << 31 - clz(longest); step; step /= 2)
            UNROLL for (int i = 0; i < MERGED; i++) {
                const uint tried = start + i * SPAN + before[i] + step - 1;
                const bool exists = before[i] + step <= longest && tried < end;
                before[i] += exists & precedes(SORTED(exists ? tried : index), own) ? step : 0;
            }
        UNROLL for (int i = 0; i < MERGED; i++) rank += before[i];
    }
#else
    const Entry own = entry(ARGUMENTS, line, index);
    _Pragma("unroll 8") for (uint i = first; i < end; i++) rank += precedes(entry(ARGUMENTS, line, i), own);
#endif
    if (rank < BEST) OUT[PLACE(line, first + rank, OUT_LENGTH)] = own.position;
}
