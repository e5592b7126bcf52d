// Running sums along the middle axis of X [outer, LENGTH, INNER].

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = get_global_id(0), start = item / INNER * LENGTH * INNER + item % INNER;
    if (item >= ITEMS) return;
    ACC sum = OUT[start] = X[start];
    for (int i = 1; i < LENGTH; i++) OUT[start + i * INNER] = sum = COMBINE_sum(sum, X[start + i * INNER]);
}
