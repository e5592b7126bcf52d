// X [rows, BLOCKS * BLOCK] times block-quantized weights as the layer has them: CODES [COLUMNS, words],
// SCALES and ZEROS [COLUMNS, BLOCKS]. A team takes one result, and its members take the words in turn.

#define PER_WORD (32 / BITS)
#define WORDS_A_BLOCK (BLOCK / PER_WORD)

KERNEL run(KERNEL_PARAMETERS) {
    SHARED(float, board);
    const uint team = min(TEAM_INDEX, (uint)TEAMS - 1), row = team % ROWS, column = team / ROWS;
    const uint words = BLOCKS * WORDS_A_BLOCK;
    float result = 0;
    for (uint word = MEMBER; word < words; word += TEAM) {
        const uint codes = CODES[column * words + word], block = column * BLOCKS + word / WORDS_A_BLOCK;
#ifdef ZEROS
        const float zero = ZEROS_VALUE(ZEROS[block]);
#else
        const float zero = 1 << (BITS - 1);
#endif
        float sum = 0;
        UNROLL for (int part = 0; part < PER_WORD; part += X_WIDTH) {
            const X_LANES x = {READ(X, (row * words + word) * PER_WORD + part)};
            UNROLL for (int lane = 0; lane < X_WIDTH; lane++)
                sum += x.at[lane] * ((float)(codes >> (part + lane) * BITS & ((1 << BITS) - 1)) - zero);
        }
        result += sum * SCALES_VALUE(SCALES[block]);
    }
    GATHER(board, result, COMBINE_sum);
    if (MEMBER == 0 && TEAM_INDEX < TEAMS) finish(ARGUMENTS, row, column, &result);
}
