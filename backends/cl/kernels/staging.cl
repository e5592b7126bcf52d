// NVIDIA's copies from global to local memory, which pass no register and are awaited later.

INLINE uint local_address(local const void *pointer) { return (uint)(size_t)pointer; }

// Starts to copy 4, 8 or 16 bytes; or, unless they exist, to write zeros.
INLINE void start_copy(local void *to, global const void *from, int bytes, bool exists) {
    const uint at = local_address(to), taken = exists ? bytes : 0;
    if (bytes == 16)
        __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(at), "l"(from), "r"(taken) : "memory");
    else if (bytes == 8)
        __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(at), "l"(from), "r"(taken) : "memory");
    else
        __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(at), "l"(from), "r"(taken) : "memory");
}

// The copies since the last such call are one batch.
#define END_BATCH() __asm__ volatile("cp.async.commit_group;" ::: "memory")
// Waits for this work-item's batches, but for the latest few.
#define AWAIT_BATCHES(but) __asm__ volatile("cp.async.wait_group %0;" ::"n"(but) : "memory")

// A warp reads 16 x 16 halves as the second operands of two `mma`s, words 0 and 1 for the first. With
// `k_runs_down` those have the left and the right 8 columns; otherwise the upper and the lower 8 rows.
INLINE void load_square(int *words, local const ushort *corner, int pitch, bool k_runs_down) {
    const uint lane = get_local_id(0) % 32;
    if (k_runs_down)
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                         : "r"(local_address(corner + lane % 16 * pitch + lane / 16 * 8)) : "memory");
    else
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                         : "r"(local_address(corner + (lane / 16 * 8 + lane % 8) * pitch + (lane & 8))) : "memory");
}

// The value of the lane whose number differs in these bits.
INLINE float from_lane(float value, int bits) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(bits));
    return value;
}

INLINE int two_halves(float first, float second) {
    int word;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    return word;
}

// To 2 ulp, and 0 for what would be subnormal.
INLINE float power_of_two(float exponent) {
    __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}
