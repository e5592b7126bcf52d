// Running sums along the middle axis of X [outer, LENGTH, INNER].

#define SERIAL_TERMS 1024  // a running sum of no more has the roundings of a plain loop, as in other engines

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, start = item / INNER * LENGTH * INNER + item % INNER;
    if (item >= ITEMS) return;
    ACC total = 0, running = 0;
    for (int i = 0; i < LENGTH; i++) {
        running = COMBINE_sum(running, X[start + i * INNER]);
        OUT[start + i * INNER] = total + running;
#if FLOATING
        if ((i + 1) % SERIAL_TERMS == 0) carry(&total, &running);
#endif
    }
}
