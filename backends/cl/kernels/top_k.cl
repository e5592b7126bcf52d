// The positions of the best few of each line: a team finds the best element after the last that it found.

INLINE Entry better(Entry a, Entry b) { return b.position >= 0 && (a.position < 0 || precedes(b, a)) ? b : a; }

KERNEL run(KERNEL_PARAMETERS) {
    SHARED(Entry, board);
    const uint line = min(TEAM_INDEX, (uint)TEAMS - 1);
    Entry last = {0, -1};
    for (int rank = 0; rank < OUT_LENGTH; rank++) {
        Entry best = {0, -1};
        for (uint i = MEMBER; i < LENGTH; i += TEAM) {
            const Entry next = entry(ARGUMENTS, line, i);
            if (rank == 0 || precedes(last, next)) best = better(best, next);
        }
        GATHER(board, best, better);
        if (MEMBER == 0 && TEAM_INDEX < TEAMS) OUT[PLACE(line, rank, OUT_LENGTH)] = best.position;
        last = best;
    }
}
