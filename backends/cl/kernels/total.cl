// The total of a product's parts.

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, across = (uint)COLUMNS / PARTIAL_WIDTH;
    if (item < ITEMS) add_parts(ARGUMENTS, item / across, item % across * PARTIAL_WIDTH);
}
