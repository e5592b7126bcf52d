// Applies UPDATES [COUNT, INNER] to the rows of OUT in order. A work-item owns one column of the rows
// whose numbers end in its bits, so no two touch one element. OWNERS is a power of two.

#define APPLY_update(a, b) (b)
#define APPLY_add COMBINE_sum
#define APPLY_sub(a, b) ((ACC)((WRAPPING)(a) - (WRAPPING)(b)))
#define APPLY_mul COMBINE_prod
#define APPLY_max(a, b) ((a) < (b) ? (b) : (a))
#define APPLY_min(a, b) ((b) < (a) ? (b) : (a))

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, column = item % INNER, owner = item / INNER;
    if (item >= ITEMS) return;
    for (int i = 0; i < COUNT; i++) {
        const uint row = INDICES[i];
        if ((row & (OWNERS - 1)) != owner || row >= ROWS) continue;
        OUT[row * INNER + column] = APPLY(OUT[row * INNER + column], UPDATES[i * INNER + column]);
    }
}
