// What every kernel starts with. Launches have one dimension, in work-groups of GROUP items.
//
// The host defines KERNEL_PARAMETERS, PARAMETERS and ARGUMENTS to hand them all to a function, and
// for each tensor, say X:
//   X           a pointer to its first element, of type X_T; float16 is ushort, and bool is uchar
//   X_BITS      an integer type as wide as the X_WIDTH elements that one aligned access moves
//   X_LANES     a union of those `bits` and the elements, `at[]`
//   X_VALUE(e)  an element as a number
// A size in capitals is a literal or a lane of a parameter, as suits the device. A kernel with a formula calls
// `finish`, which the host prints: it stores OUT_WIDTH neighbours in a row, given their results.

#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#if HALF_SUMS && !defined(HALF)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define HALF half
#endif

// A kernel declares at most one LOCAL array, and a team's BOARD. As a link of a chain it is a function, which is given
// its GROUP_ID and a pool for both.
#if LINKED
#define KERNEL INLINE void
#define ITEM_ID (GROUP_ID * GROUP + (uint)get_local_id(0))
#define LOCAL(type, name, count)                                              \
    typedef char name##_fits[sizeof(type) * (count) <= LOCAL_BYTES ? 1 : -1]; \
    local type *const name = (local type *)pool
#define BOARD(type, name, count) local type *const name = (local type *)(pool + LOCAL_BYTES / 16)
#else
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define GROUP_ID get_group_id(0)
#define ITEM_ID get_global_id(0)
#define LOCAL(type, name, count) local type name[count] __attribute__((aligned(128)))
#define BOARD(type, name, count) local type name[count]
#endif
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define PASTE(a, b) a##b
#define VECTOR(type, count) PASTE(type, count)
#define READ(tensor, index) (*(global const tensor##_BITS *)(tensor + (index)))
#define WRITE(tensor, index) (*(global tensor##_BITS *)(tensor + (index)))
#if X_COMPUTED
#define X_AT(row, column, columns) compute_x(ARGUMENTS, row, column, 0)
#else
#define X_AT(row, column, columns) ((X_LANES){READ(X, (row) * (columns) + (column))})
#endif
#define TILES(size, tile) (((uint)(size) + (tile) - 1) / (tile))

INLINE float from_half(ushort bits) {
#if PTX
    float value;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    return vload_half(0, (const private half *)&bits);
#endif
}

INLINE ushort to_half(float value) {
    ushort bits;
#if PTX
    __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    vstore_half_rte(value, 0, (private half *)&bits);
#endif
    return bits;
}

// The end of `finish`, where a kernel has a second output.
#define STORE_HALVES                                                                                    \
    HALVES_OUT_LANES halves;                                                                            \
    UNROLL for (int lane = 0; lane < HALVES_OUT_WIDTH; lane++) halves.at[lane] = to_half(out.at[lane]); \
    WRITE(HALVES_OUT, row * HALVES_COLUMNS + column) = halves.bits;

// For sums of products, which may round twice. Where hardware has no fused instruction, as on some Mali
// GPUs, `fma` is a slow routine; there the compiler is left to choose.
#if SEPARATE_MULTIPLY && !defined(FP_FAST_FMAF)
#define ADD_PRODUCT(a, b, c) ((a) * (b) + (c))
#define MAY_CONTRACT _Pragma("OPENCL FP_CONTRACT ON")
#else
#define ADD_PRODUCT fma
#define MAY_CONTRACT
#endif

INLINE float add_product(float a, float b, float c) {
    MAY_CONTRACT
    return ADD_PRODUCT(a, b, c);
}

// Where the device cannot round these correctly, one step on the exact remainder does.
INLINE float divide(float a, float b) {
    const float quotient = a / b;
#if !EXACT_DIVISION
    const float step = fma(-quotient, b, a) / b;
    if (step != 0 && fabs(step) < INFINITY) return quotient + step;
#endif
    return quotient;
}

INLINE float square_root(float a) {
    const float root = sqrt(a);
#if !EXACT_DIVISION
    const float step = fma(-root, root, a) / (2 * root);
    if (step != 0 && fabs(step) < INFINITY) return root + step;
#endif
    return root;
}

// See NORMAL_TAIL in lowering/expr.py.
INLINE float normal_cdf(float x) {
    const float coefficients[9] = {NORMAL_TAIL};
    float tail = coefficients[8];
    UNROLL for (int i = 7; i >= 0; i--) tail = add_product(tail, fabs(x), coefficients[i]);
#if PTX
    __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
#else
    tail = exp2(tail);
#endif
    return x < 0 ? tail : 1 - tail;
}

// The sum of c and the products of four pairs of signed bytes. DOT names the device's instruction.
#ifdef DOT
#define DOT_PORTABLE 1
#define DOT_PTX 2
#define DOT_KHRONOS 3
#define DOT_ARM 4
#if DOT == DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

INLINE int dot4(int a, int b, int c) {
#if DOT == DOT_PTX
    __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
#elif DOT == DOT_KHRONOS
    return c + dot_4x8packed_ss_int(a, b);
#elif DOT == DOT_ARM
    return c + arm_dot(as_char4(a), as_char4(b));
#else
    UNROLL for (int shift = 0; shift < 32; shift += 8) c += (char)(a >> shift) * (char)(b >> shift);
    return c;
#endif
}
#endif

// Reductions. A NaN wins in max and min; integers wrap.
#define COMBINE_sum(a, b) ((ACC)((WRAPPING)(a) + (WRAPPING)(b)))
#define COMBINE_prod(a, b) ((ACC)((WRAPPING)(a) * (WRAPPING)(b)))
#define COMBINE_max(a, b) ((a) < (b) || (b) != (b) ? (b) : (a))
#define COMBINE_min(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))

#if FLOATING
// Moves a block's sum into the total. What the total cannot hold stays, to start the next block, so that a
// long sum is as exact as that of one block. The whole sum is `total + running`.
INLINE void carry(ACC *total, ACC *running) {
    const ACC moved = *total + *running;
    *running = fabs(moved) < INFINITY ? *running - (moved - *total) : 0;
    *total = moved;
}
#endif
#define CARRY_ALL(totals, sums, count) UNROLL for (int at = 0; at < (count); at++) carry((totals) + at, (sums) + at)
#define ADD_ALL(totals, sums, count) UNROLL for (int at = 0; at < (count); at++) (sums)[at] += (totals)[at]

// Whether COMBINE adds floats.
#define SUMS_COMBINE_sum 1
#define SUMS(combine) PASTE(SUMS_, combine)
#if FLOATING && SUMS(COMBINE)
#define FLOAT_SUMS 1
#endif
