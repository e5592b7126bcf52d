// Standardizes a product's results in the same launch. Work-groups count themselves when they have stored their
// tiles, and the last one of a band takes its rows: each has a team, which keeps it in registers.

#if PTX
typedef union { float whole; int words[1]; } board_words;  // as SHARED would give GATHER
#define DEVICE_FENCE() __asm__ volatile("fence.acq_rel.gpu;" ::: "memory")
#else
#define DEVICE_FENCE() mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif
#define ROW_TURNS TILES(TILE_M * TEAM, GROUP)
#define SHARE TILES(NORM_COLUMNS, 4 * TEAM)
#define FOR_TURNS UNROLL for (int turn = 0; turn < ROW_TURNS; turn++)
#define FOR_FOURS_OF_ROW                                                            \
    UNROLL for (int i = 0, column = 4 * MEMBER; i < SHARE; i++, column += 4 * TEAM) \
        if (column < NORM_COLUMNS)
#define FOR_LANES UNROLL for (int lane = 0; lane < 4; lane++)

// The last one leaves the counter at zero for the next launch.
INLINE bool is_last_of_band(PARAMETERS, uint band, local float *board) {
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        DEVICE_FENCE();
        board[0] = atomic_inc(COUNTERS + band) == TILES(NORM_COLUMNS, TILE_N) - 1;
        if (board[0]) COUNTERS[band] = 0;
        DEVICE_FENCE();
    }
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    const bool is_last = board[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    return is_last;
}

INLINE void standardize_band(PARAMETERS, uint top, local float *board) {
    if (!is_last_of_band(ARGUMENTS, top / TILE_M, board)) return;
    const uint first = top + get_local_id(0) / TEAM, end = min(top + TILE_M, (uint)M);
    float values[ROW_TURNS][SHARE][4];
    FOR_TURNS FOR_FOURS_OF_ROW {
        const uint at = min(first + turn * (GROUP / TEAM), end - 1) * NORM_COLUMNS + column;
        const BAND_OUT_LANES x = {*(volatile global BAND_OUT_BITS *)(BAND_OUT + at)};  // not from this unit's cache
        FOR_LANES values[turn][i][lane] = BAND_OUT_VALUE(x.at[lane]);
    }
    FOR_TURNS {
        const uint row = first + turn * (GROUP / TEAM);
        float sum = 0, squares = 0;
        FOR_FOURS_OF_ROW FOR_LANES sum += values[turn][i][lane];
        GATHER(board, sum, COMBINE_sum);
        const float mean = sum / NORM_COLUMNS;
        FOR_FOURS_OF_ROW FOR_LANES {
            const float centred = values[turn][i][lane] -= mean;
            squares += centred * centred;
        }
        GATHER(board, squares, COMBINE_sum);
        const float scale = 1 / sqrt(squares / NORM_COLUMNS + EPSILON);
        FOR_FOURS_OF_ROW {
            FOR_LANES values[turn][i][lane] *= scale;
            if (row < end) norm_finish(ARGUMENTS, row, column, values[turn][i]);
        }
    }
}
