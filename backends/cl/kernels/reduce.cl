// Reduces the middle axis of X [rows, LENGTH, COLUMNS]; or, into PARTS rows each, its parts of PART elements.

KERNEL run(KERNEL_PARAMETERS) {
    SHARED(ACC, board);
    const uint team = min(TEAM_INDEX, (uint)TEAMS - 1), row = team / COLUMNS;
    const int column = team % COLUMNS, start = row % PARTS * PART, count = min(PART, LENGTH - start);
    const int matrix = row / PARTS;

    ACC result = NEUTRAL, lost = 0;
    for (int i = MEMBER; i < count; i += TEAM) {
#if ALONG_ROWS
        const ACC value = X_VALUE(X_AT(matrix, start + i, LENGTH).at[0]);
#else
        const ACC value = X_VALUE(X_AT(matrix * LENGTH + start + i, column, COLUMNS).at[0]);
#endif
#if FLOAT_SUMS
        lost += value;
        carry(&result, &lost);
#else
        result = COMBINE(result, value);
#endif
    }
    GATHER(board, result, COMBINE);
    if (MEMBER == 0 && TEAM_INDEX < TEAMS) finish(ARGUMENTS, row, column, &result);
}
