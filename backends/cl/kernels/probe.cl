// Shows that the device builds and runs a kernel, and that each vendor path gives the right number.

KERNEL run(KERNEL_PARAMETERS) {
#ifdef LOCAL_BYTES
    LARGE_LOCAL(all, LOCAL_BYTES);
    local uint4 *ones = all + LOCAL_BYTES / 16 - 256;
    ones[get_local_id(0)] = ones[GROUP + get_local_id(0)] = 0x3c003c00;
    PUBLISH();
    barrier(CLK_LOCAL_MEM_FENCE);
    float counts[1][4] = {{0}};
    BEGIN_PRODUCTS();
    start_product(counts, describe(ones, 4), describe(ones, 4));
    END_PRODUCTS();
    AWAIT_PRODUCTS(0);
    SETTLE(counts[0][3]);
    const int given = OUT[get_global_id(0)] * (counts[0][3] == 16);
#elif STAGING
    local uint4 square[32] __attribute__((aligned(128)));
    start_copy(square + get_local_id(0), OUT + get_local_id(0) % 8 * 4, 16, true);
    END_BATCH();
    AWAIT_BATCHES(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    int words[4];
    load_square(words, (local ushort *)square, 16, false);
    const int given = words[3] * (two_halves(1, from_lane(power_of_two(1), 1)) == 0x40003c00);
#else
    const int given = OUT[get_global_id(0)];
#endif
#if HALF_SUMS
    // Each byte is put together again from its two digits.
    union { VECTOR(HALF, 4) all; HALF at[4]; } low, high, sums;
    for (int i = 0; i < 4; i++) low.at[i] = (HALF)(given >> 8 * i & 15), high.at[i] = (HALF)((char)(given >> 8 * i) >> 4);
    float sum = 0;
    sums.all = high.all * (HALF)16 + low.all;
    for (int i = 0; i < 4; i++) sum += (float)sums.at[i] * (float)sums.at[i];
    OUT[get_global_id(0)] = convert_int_rte(sum);
#elif defined(MMA)
    const int a[4] = {given, given, given, given};
    int sums[4] = {0, 0, 0, 0};
    mma(sums, a, given, given);
    OUT[get_global_id(0)] = sums[0] / 8;
#elif defined(DOT)
    OUT[get_global_id(0)] = dot4(given, given, 0);
#else
    // What every kernel relies on: a vector argument, halves, and the widest integers that it may be given.
    float sum = ((WIDEST)NUMBERS.sf << (8 * sizeof(WIDEST) - 8) >> (8 * sizeof(WIDEST) - 8)) - 5 * NUMBERS.s3;
    for (int shift = 0; shift < 32; shift += 8) {
        const float byte = from_half(to_half((char)(given >> shift)));
        sum = add_product(byte, byte, sum);
    }
    OUT[get_global_id(0)] = convert_int_rte(sum);
#endif
}
