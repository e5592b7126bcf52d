// backends/cl/kernels/mma.cl and staging.cl in plain OpenCL C, after the PTX manual. Lanes meet in `exchange`,
// so all warps of a work-group must make the same calls.

#define mma(...) emulated_mma(exchange, __VA_ARGS__)
#define from_lane(...) emulated_from_lane(exchange, __VA_ARGS__)
#define END_BATCH()
#define AWAIT_BATCHES(but)

void emulated_mma(local int *exchange, ACC *sums, const int *a, int b0, int b1) {
    const int self = get_local_id(0), lane = self % 32;
    local int *warp = exchange + (self - lane) * 6, *own = warp + lane * 6;
    for (int i = 0; i < 4; i++) own[i] = a[i];
    own[4] = b0;
    own[5] = b1;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int cell = 0; cell < 4; cell++)
        for (int word = 0; word < 8; word++) {
            const int x = warp[(lane / 4 * 4 + word % 4) * 6 + word / 4 * 2 + cell / 2];
            const int y = warp[((lane % 4 * 2 + cell % 2) * 4 + word % 4) * 6 + 4 + word / 4];
#if FLOATING
            sums[cell] += from_half(x) * from_half(y) + from_half(x >> 16) * from_half(y >> 16);
#else
            for (int shift = 0; shift < 32; shift += 8) sums[cell] += (char)(x >> shift) * (char)(y >> shift);
#endif
        }
    barrier(CLK_LOCAL_MEM_FENCE);
}

float emulated_from_lane(local int *exchange, float value, int bits) {
    exchange[get_local_id(0)] = as_int(value);
    barrier(CLK_LOCAL_MEM_FENCE);
    value = as_float(exchange[get_local_id(0) ^ bits]);
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}

INLINE void start_copy(local void *to, global const void *from, int bytes, bool exists) {
    for (int i = 0; i < bytes / 4; i++) ((local int *)to)[i] = exists ? ((global const int *)from)[i] : 0;
}

INLINE void load_square(int *words, local const ushort *corner, int pitch, bool k_runs_down) {
    const int lane = get_local_id(0) % 32, along_k = k_runs_down ? pitch : 1, along_n = k_runs_down ? 1 : pitch;
    for (int i = 0; i < 4; i++) {
        local const ushort *first = corner + (i % 2 * 8 + lane % 4 * 2) * along_k + (i / 2 * 8 + lane / 4) * along_n;
        words[i] = first[0] | (uint)first[along_k] << 16;
    }
}

INLINE int two_halves(float first, float second) { return to_half(first) | (uint)to_half(second) << 16; }
INLINE float power_of_two(float exponent) { return exp2(exponent); }

// warpgroups.cl. A descriptor counts chunks from the start of `stages`; the swizzle goes by the bits of that place.
#define LARGE_LOCAL(name, bytes) local uint4 name[(bytes) / 16]
#define describe(chunk, chunks) (uint2)((chunk) - stages, chunks)
#define start_product(...) emulated_product(stages, __VA_ARGS__)
#define warp_uniform(number) (number)
#define PUBLISH()
#define BEGIN_PRODUCTS()
#define END_PRODUCTS()
#define AWAIT_PRODUCTS(but)
#define SETTLE(sum)

float8 described_chunk(local const uint4 *stages, uint2 operand, uint line, uint chunk) {
    const uint place = operand.x + line * operand.y + chunk;
    return vload_half8(place ^ place / 8 % operand.y, (local const half *)stages);
}

#ifdef TILE_N
void emulated_product(local const uint4 *stages, float (*sums)[4], uint2 a, uint2 b) {
    const uint lane = get_local_id(0) % 32, row = get_local_id(0) % 128 / 32 * 16 + lane / 4;
    for (int cell = 0; cell < TILE_N / 2; cell++)
        for (int chunk = 0; chunk < 2; chunk++) {
            const float8 x = described_chunk(stages, a, row + cell / 2 % 2 * 8, chunk);
            const float8 y = described_chunk(stages, b, cell / 4 * 8 + lane % 4 * 2 + cell % 2, chunk);
            sums[cell / 4][cell % 4] += dot(x.lo, y.lo) + dot(x.hi, y.hi);
        }
}
#endif
