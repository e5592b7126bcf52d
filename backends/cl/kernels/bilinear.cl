// Resizes X [N, H, W, C]. A work-item computes X_WIDTH channels of one pixel.

INLINE float between(float a, float b, float weight) { return a + (b - a) * weight; }

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, runs = (uint)COLUMNS / X_WIDTH;
    if (item >= ITEMS) return;
    const uint pixel = item / runs, x = pixel % OUT_X, y = pixel / OUT_X % OUT_Y;
    const int channel = item % runs * X_WIDTH, image = pixel / OUT_X / OUT_Y;

    X_LANES corners[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const int row = min(ROW_LOW[y] + i / 2, IN_Y - 1), column = min(COLUMN_LOW[x] + i % 2, IN_X - 1);
        corners[i].bits = READ(X, ((image * IN_Y + row) * IN_X + column) * COLUMNS + channel);
    }
    float results[X_WIDTH];
    UNROLL for (int lane = 0; lane < X_WIDTH; lane++) {
        float v[4];
        UNROLL for (int i = 0; i < 4; i++) v[i] = X_VALUE(corners[i].at[lane]) - X_OFFSET;
        const float weight = COLUMN_WEIGHT[x];
        results[lane] = between(between(v[0], v[1], weight), between(v[2], v[3], weight), ROW_WEIGHT[y]);
    }
    finish(ARGUMENTS, pixel, channel, results);
}
