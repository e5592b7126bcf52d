// Running sums of integers along the rows of X [rows, LENGTH]. A work-group takes a row, and a work-item a part of it.

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(ACC, totals, GROUP);
    const uint self = get_local_id(0), share = TILES(LENGTH, GROUP), row = GROUP_ID * LENGTH;
    const uint first = row + min(self * share, (uint)LENGTH), end = min(first + share, row + LENGTH);
    ACC total = 0;
    for (uint i = first; i < end; i++) total = COMBINE_sum(total, X[i]);
    totals[self] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = 0;
    for (uint i = 0; i < self; i++) total = COMBINE_sum(total, totals[i]);
    for (uint i = first; i < end; i++) OUT[i] = total = COMBINE_sum(total, X[i]);
}
