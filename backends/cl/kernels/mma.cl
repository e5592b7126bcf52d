// NVIDIA's tensor cores. A warp adds A [16 rows, 32 bytes of K] times B [the same K, 8 columns] to its sums.
// Lane 4 * g + t gives two words of rows g and g + 8 (a[0], a[2] and a[1], a[3]) and of column g, all at
// the same places of K. It holds the sums of those two rows in columns 2 * t and 2 * t + 1.

INLINE void mma(ACC *sums, const int *a, int b0, int b1) {
#if FLOATING
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __asm__ volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}
