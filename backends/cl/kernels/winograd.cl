// The transforms of Winograd's F(2 x 2, 3 x 3). A work-item takes four columns of one of the COUNT tiles.

#define IS_INSIDE(y, x) ((uint)(y) < IN_Y && (uint)(x) < IN_X)
#define PIXEL(y, x) (((image * IN_Y + (y)) * IN_X + (x)) * CHANNELS)
#define CELL(i, j) (((4 * (i) + (j)) * COUNT + tile) * COLUMNS + column)

#ifdef PRODUCTS
// Differences of infinities are NaN where the plain sum may be infinite, so such a result is summed again.
INLINE float plain_sum(PARAMETERS, uint image, int top, int left, int filter) {
    float sum = 0;
    _Pragma("nounroll") for (int tap = 0; tap < 9; tap++) {
        const int y = top + tap / 3, x = left + tap % 3;
        if (IS_INSIDE(y, x))
            _Pragma("nounroll") for (int c = 0; c < CHANNELS && sum == sum; c++)
                sum = add_product(X[PIXEL(y, x) + c], W[filter * W_STEP_N + (tap * CHANNELS + c) * W_STEP_K], sum);
    }
    return sum;
}
#endif

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, tile = item / (COLUMNS / 4), column = item % (COLUMNS / 4) * 4;
    if (item >= ITEMS) return;
    const uint across = TILES(OUT_X, 2), down = TILES(OUT_Y, 2), image = tile / across / down;
    const int top = tile / across % down * 2, left = tile % across * 2;
    float4 d[4][4];
#ifdef PRODUCTS
    UNROLL for (int i = 0; i < 4; i++) {
        UNROLL for (int j = 0; j < 4; j++) d[i][j] = as_float4(READ(PRODUCTS, CELL(i, j)));
        d[i][0] = d[i][0] + d[i][1] + d[i][2];
        d[i][1] = d[i][1] - d[i][2] - d[i][3];
    }
    UNROLL for (int i = 0; i < 2; i++)
        UNROLL for (int j = 0; j < 2; j++) {
            if (top + i >= OUT_Y || left + j >= OUT_X) continue;
            const float4 sums = i ? d[1][j] - d[2][j] - d[3][j] : d[0][j] + d[1][j] + d[2][j];
            float results[4] = {sums.x, sums.y, sums.z, sums.w};
            UNROLL for (int lane = 0; lane < 4; lane++)
                if (!(fabs(results[lane]) < INFINITY))
                    results[lane] = plain_sum(ARGUMENTS, image, top + i - PAD_Y, left + j - PAD_X, column + lane);
            UNROLL for (int lane = 0; lane < 4; lane += OUT_WIDTH)
                finish(ARGUMENTS, (image * OUT_Y + top + i) * OUT_X + left + j, column + lane, results + lane);
        }
#else
    UNROLL for (int i = 0; i < 4; i++) {
        float4 row[4];
        UNROLL for (int j = 0; j < 4; j++) {
            const int y = top + i - PAD_Y, x = left + j - PAD_X;
            row[j] = IS_INSIDE(y, x) ? as_float4(READ(X, PIXEL(y, x) + column)) : 0;
        }
        d[i][0] = row[0] - row[2], d[i][1] = row[1] + row[2], d[i][2] = row[2] - row[1], d[i][3] = row[1] - row[3];
    }
    UNROLL for (int j = 0; j < 4; j++) {
        WRITE(OUT, CELL(0, j)) = as_uint4(d[0][j] - d[2][j]);
        WRITE(OUT, CELL(1, j)) = as_uint4(d[1][j] + d[2][j]);
        WRITE(OUT, CELL(2, j)) = as_uint4(d[2][j] - d[1][j]);
        WRITE(OUT, CELL(3, j)) = as_uint4(d[1][j] - d[3][j]);
    }
#endif
}
