// Attention in halves, on tensor cores. A warp takes 16 rows, and its scores never leave its registers: the sums
// of one `mma` are laid out as the first operand of the next. The work-group copies a BLOCK of keys and values
// to local memory while it works on the one before.

#define DEPTHS TILES(DEPTH, 16)
#define WIDTHS TILES(COLUMNS, 16)
#define K_PITCH (DEPTHS * 16 + 8)  // 8 rows in a column then lie in different banks
#define V_PITCH (WIDTHS * 16 + 8)

// Keys beyond the last, and columns up to a multiple of 16, are zeros.
#define STAGE(tensor, to, columns, first)                                                                  \
    UNROLL for (int turn = 0; turn < TILES(BLOCK * (tensor##_PITCH / 8 - 1), GROUP); turn++) {             \
        const uint chunk = turn * GROUP + self, row = chunk / (tensor##_PITCH / 8 - 1);                    \
        const int column = chunk % (tensor##_PITCH / 8 - 1) * 8, key = (first) + row;                      \
        if (row < BLOCK)                                                                                   \
            start_copy(to + row * tensor##_PITCH + column,                                                 \
                       tensor##_ROW(min(key, KEYS - 1)) + min(column, columns - 8), 16, key < KEYS && column < columns); \
    }
#define FILL(side, first)                      \
    if ((first) < end) {                       \
        STAGE(K, blocks[side].keys, DEPTH, first)     \
        STAGE(V, blocks[side].values, COLUMNS, first) \
    }                                          \
    END_BATCH();

typedef struct {
    ushort keys[BLOCK * K_PITCH], values[BLOCK * V_PITCH];
} Block;

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(Block, blocks, 2);
    const uint self = get_local_id(0), down = TILES(M, GROUP / 2), matrix = GROUP_ID / down;
    const int top = GROUP_ID % down * (GROUP / 2), query = top + self / 32 * 16 + self % 32 / 4;
    const int pair = self % 4 * 2, end = END_SEEN(min(top + GROUP / 2, M) - 1);
    FILL(0, FIRST_SEEN(top))

    int queries[DEPTHS][4];
    UNROLL for (int d = 0; d < DEPTHS; d++)
        UNROLL for (int i = 0; i < 4; i++) {
            const int at = Q_MATRIX(matrix) + min(query + i % 2 * 8, M - 1) * Q_STEP + d * 16 + i / 2 * 8 + pair;
            queries[d][i] = d * 16 + i / 2 * 8 < DEPTH ? *(global const int *)(Q + at) : 0;
        }
    float largest[2] = {-INFINITY, -INFINITY}, totals[2] = {0, 0}, mixed[2 * WIDTHS][4] = {{0}};

    for (int start = FIRST_SEEN(top), side = 0; start < end; start += BLOCK, side ^= 1) {
        AWAIT_BATCHES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        FILL(side ^ 1, start + BLOCK)

        float scores[BLOCK / 8][4] = {{0}};
        UNROLL for (int d = 0; d < DEPTHS; d++)
            UNROLL for (int j = 0; j < BLOCK / 16; j++) {
                int b[4];
                load_square(b, blocks[side].keys + j * 16 * K_PITCH + d * 16, K_PITCH, false);
                mma(scores[2 * j], queries[d], b[0], b[1]);
                mma(scores[2 * j + 1], queries[d], b[2], b[3]);
            }
        UNROLL for (int i = 0; i < 2; i++) {
            float next = largest[i];  // a NaN is passed over here, and comes back in its power
            UNROLL for (int j = 0; j < BLOCK / 4; j++) {
                float *cell = &scores[j / 2][2 * i + j % 2];
                *cell = visible_score(ARGUMENTS, matrix, query + 8 * i, start + j / 2 * 8 + pair + j % 2, *cell);
                next = fmax(next, *cell);
            }
            next = fmax(next, from_lane(next, 1));
            next = fmax(next, from_lane(next, 2));
            const float shift = shift_for(next), fading = power_of_two((largest[i] - shift) * LOG2_E);
            largest[i] = next;
            totals[i] *= fading;
            UNROLL for (int j = 0; j < 4 * WIDTHS; j++) mixed[j / 2][2 * i + j % 2] *= fading;
            UNROLL for (int j = 0; j < BLOCK / 4; j++) {
                float *cell = &scores[j / 2][2 * i + j % 2];
                totals[i] += *cell = power_of_two((*cell - shift) * LOG2_E);
            }
        }
        UNROLL for (int j = 0; j < BLOCK / 16; j++) {
            int a[4], b[4];
            UNROLL for (int i = 0; i < 4; i++)
                a[i] = two_halves(scores[2 * j + i / 2][i % 2 * 2], scores[2 * j + i / 2][i % 2 * 2 + 1]);
            UNROLL for (int c = 0; c < WIDTHS; c++) {
                load_square(b, blocks[side].values + j * 16 * V_PITCH + c * 16, V_PITCH, true);
                mma(mixed[2 * c], a, b[0], b[1]);
                mma(mixed[2 * c + 1], a, b[2], b[3]);
            }
        }
    }
    UNROLL for (int i = 0; i < 4; i++) totals[i % 2] += from_lane(totals[i % 2], 1 + i / 2);
    UNROLL for (int i = 0; i < 2; i++) {
        const float scale = 1 / totals[i];
        UNROLL for (int c = 0; c < COLUMNS / 8; c++) {
            const float results[2] = {UNLESS_BLIND(totals[i], mixed[c][2 * i] * scale),
                                      UNLESS_BLIND(totals[i], mixed[c][2 * i + 1] * scale)};
            UNROLL for (int lane = 0; lane < 2; lane += OUT_WIDTH)
                if (query + 8 * i < M)
                    finish(ARGUMENTS, matrix * M + query + 8 * i, c * 8 + pair + lane, results + lane);
        }
    }
}
