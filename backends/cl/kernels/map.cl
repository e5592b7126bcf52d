// A formula for each element.

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, across = (uint)COLUMNS / OUT_WIDTH;
    if (item >= ITEMS) return;
#if ONE_ROW
    finish(ARGUMENTS, 0, item * OUT_WIDTH, 0);
#else
    finish(ARGUMENTS, item / across, item % across * OUT_WIDTH, 0);
#endif
}
