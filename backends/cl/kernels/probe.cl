// Shows that the device builds and runs a kernel, and that each vendor path gives the right number.

KERNEL run(KERNEL_PARAMETERS) {
    const int given = OUT[get_global_id(0)];
#if defined(MMA)
    const int a[4] = {given, given, given, given};
    int sums[4] = {0, 0, 0, 0};
    mma(sums, a, given, given);
    OUT[get_global_id(0)] = sums[0] / 8;
#elif defined(DOT)
    OUT[get_global_id(0)] = dot4(given, given, 0);
#else
    float sum = 0;
    for (int shift = 0; shift < 32; shift += 8) {
        const float byte = from_half(to_half((char)(given >> shift)));
        sum = fma(byte, byte, sum);
    }
    OUT[get_global_id(0)] = convert_int_rte(sum);
#endif
}
