// A pixel's three channels and a zero, in one store.

KERNEL run(KERNEL_PARAMETERS) {
    const uint pixel = ITEM_ID;
    if (pixel >= ITEMS) return;
    OUT_LANES out = {0};
    UNROLL for (int channel = 0; channel < 3; channel++) out.at[channel] = compute_x(ARGUMENTS, pixel, channel, 0).at[0];
    WRITE(OUT, pixel * 4) = out.bits;
}
