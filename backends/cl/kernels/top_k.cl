// The positions of the best BEST along the middle axis of X [outer, LENGTH, INNER].

typedef struct {
    X_T value;
    int position;  // -1: none
} Entry;

INLINE bool precedes(Entry a, Entry b) {
    const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
    if (a_nan != b_nan) return a_nan;
    if (a_nan || a.value == b.value) return a.position < b.position;
    return LARGEST ? a.value > b.value : a.value < b.value;
}

INLINE Entry better(Entry a, Entry b) { return b.position >= 0 && (a.position < 0 || precedes(b, a)) ? b : a; }

INLINE Entry entry(PARAMETERS, uint line, int position) {
    const Entry found = {X[(line / INNER * LENGTH + position) * INNER + line % INNER], position};
    return found;
}

KERNEL run(KERNEL_PARAMETERS) {
#if BY_RANK
    // For a long result: each element counts those that precede it.
    const uint item = ITEM_ID, line = item / LENGTH;
    if (item >= ITEMS) return;
    const Entry own = entry(ARGUMENTS, line, item % LENGTH);
    int rank = 0;
    for (int i = 0; i < LENGTH && rank < BEST; i++) rank += precedes(entry(ARGUMENTS, line, i), own);
    if (rank < BEST) OUT[(line / INNER * BEST + rank) * INNER + line % INNER] = own.position;
#else
    // For a short one: a team finds the best element after the last that it found.
    SHARED(Entry, board);
    const uint line = min(TEAM_INDEX, (uint)TEAMS - 1);
    Entry last = {0, -1};
    for (int rank = 0; rank < BEST; rank++) {
        Entry best = {0, -1};
        for (uint i = MEMBER; i < LENGTH; i += TEAM) {
            const Entry next = entry(ARGUMENTS, line, i);
            if (rank == 0 || precedes(last, next)) best = better(best, next);
        }
        GATHER(board, best, better);
        if (MEMBER == 0 && TEAM_INDEX < TEAMS)
            OUT[(line / INNER * BEST + rank) * INNER + line % INNER] = best.position;
        last = best;
    }
#endif
}
