// A scatter that only overwrites, in time linear in its size. First each update CLAIMS its row, where the last one
// wins. Then the winners are copied.

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID;
    if (item >= ITEMS) return;
    const uint update = item / INNER, row = INDICES[update];
    if (row >= ROWS) return;
#ifdef CLAIMS
    if (CLAIMS[row] == update) OUT[row * INNER + item % INNER] = UPDATES[item];
#else
    atomic_max(OUT + row, (int)update);
#endif
}
