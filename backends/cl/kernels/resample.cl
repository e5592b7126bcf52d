// Resample. A work-item computes one channel of one pixel. Sums are unsigned, so that they may wrap.

#define INTERLEAVED 0
#define NV12 1
#define UNIT (1u << WEIGHT_BITS)
#define DROPPED (WEIGHT_BITS - KEPT_BITS)
#define WEIGHT(table, tap) (NARROW ? (uint)(short)table[2 * (tap) + 1] : (uint)table[2 * (tap) + 1])

// The numbers of STORAGE.
#define START 0
#define ROW_STEP 1
#define COLUMN_STEP 2
#define CHROMA_ROW 3
#define REVERSES 4

INLINE int byte_at(global const uchar *x, uint length, uint index) { return index < length ? x[index] : 0; }
INLINE int within(int value, int most) { return min(max(value, 0), most); }

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, line = (uint)OUT_X * CHANNELS;
    if (item >= ITEMS) return;
    const uint out_row = item / line, x = item % line / CHANNELS, y = out_row % OUT_Y;
    const uint channel = STORAGE[REVERSES] ? CHANNELS - 1 - item % CHANNELS : item % CHANNELS;
    const uint start = STORAGE[START], row_step = STORAGE[ROW_STEP], column_step = STORAGE[COLUMN_STEP];
    global const uchar *const picture = X + out_row / OUT_Y * LENGTH;
    const int of_u = channel == 0 ? U_FOR_0 : channel == 1 ? U_FOR_1 : U_FOR_2;
    const int of_v = channel == 0 ? V_FOR_0 : channel == 1 ? V_FOR_1 : V_FOR_2;

    uint total = UNIT * (FILL << KEPT_BITS);
    for (uint down = y * ROW_TAPS; down < (y + 1) * ROW_TAPS; down++) {
        if (!ROWS[2 * down + 1]) continue;
        const uint row = start + ROWS[2 * down] * row_step;
        const uint chroma = start + ((uint)STORAGE[CHROMA_ROW] + (ROWS[2 * down] >> 1)) * row_step;
        uint sum = UNIT * FILL + (1 << (DROPPED - 1));
        for (uint across = x * COLUMN_TAPS; across < (x + 1) * COLUMN_TAPS; across++) {
            const uint column = COLUMNS[2 * across];
#if PIXEL_FORMAT == INTERLEAVED
            const int pixel = byte_at(picture, LENGTH, row + column * column_step + channel);
#else
            const uint spread = PIXEL_FORMAT == NV12 ? 1 : 2;
            const uint pair = (PIXEL_FORMAT == NV12 ? chroma : row + 1) + (column & ~1u) * spread;
            const int grey = max(byte_at(picture, LENGTH, row + column * spread) - 16, 0) * Y_FACTOR;
            const int u = byte_at(picture, LENGTH, pair) - 128, v = byte_at(picture, LENGTH, pair + spread) - 128;
            const int pixel = within((grey + u * of_u + v * of_v + (1 << (YUV_BITS - 1))) >> YUV_BITS, 255);
#endif
            sum += (pixel - FILL) * WEIGHT(COLUMNS, across);
        }
        total += (within((int)sum >> DROPPED, 255 << KEPT_BITS) - (FILL << KEPT_BITS)) * WEIGHT(ROWS, down);
    }
    const int result = total;
    finish(ARGUMENTS, out_row, item % line, &result);
}
