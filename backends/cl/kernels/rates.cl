// Keeps one part of the device busy, for ROUNDS of 16 operations a work-item. DATA holds 4096 words of zero.

INLINE float4 multiply_add(float4 sum, float4 factor) {
    MAY_CONTRACT
    return ADD_PRODUCT(sum, factor, factor);
}

KERNEL run(KERNEL_PARAMETERS) {
    const uint self = get_local_id(0);
    global const float4 *vectors = (global const float4 *)DATA;
    float4 sums[4] = {vectors[0], vectors[1], vectors[2], vectors[3]};
#if MULTIPLIES
    const float4 factor = vectors[self];
    for (int round = 0; round < ROUNDS; round++)
        UNROLL for (int i = 0; i < 16; i++) sums[i % 4] = multiply_add(sums[i % 4], factor);
#elif CACHED_WORDS
    for (int round = 0; round < ROUNDS; round++)
        UNROLL for (int i = 0; i < 16; i++) sums[i % 4] += vectors[(self + 61 * round) % 512 + 32 * i];
#elif LOCAL_WORDS
    LOCAL(float4, table, 256);
    for (uint i = self; i < 256; i += GROUP) table[i] = vectors[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int round = 0; round < ROUNDS; round++)
        UNROLL for (int i = 0; i < 16; i++) sums[i % 4] += table[(self + 61 * round) % 128 + 8 * i];
#else
    int at = self;  // each load waits for the one before
    for (int round = 0; round < ROUNDS; round++) UNROLL for (int i = 0; i < 16; i++) at = (DATA[at] + at + 67) & 4095;
    sums[0].x += at;
#endif
    const float4 sum = sums[0] + sums[1] + sums[2] + sums[3];
    if (sum.x + sum.y + sum.z + sum.w < 0) OUT[0] = 1;  // never, but the compiler cannot know
}
