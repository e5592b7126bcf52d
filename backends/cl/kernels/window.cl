// Depthwise convolution (with weights W [KH, KW, C]) and pooling (without) over X [N, H, W, C].
// A work-item computes X_WIDTH channels of PIXELS neighbours in a row, and reads each cell once.

#define SPAN ((PIXELS - 1) * STRIDE_X + (KERNEL_X - 1) * DILATION_X + 1)
#define BLOCK_TAPS 256  // of a long sum, between two carries
#if SMALL_WINDOW
#define UNROLL_WINDOW UNROLL
#else
#define UNROLL_WINDOW
#endif

INLINE void take(PARAMETERS, ACC *results, X_LANES cell, int tap, int channel) {
#ifdef W
    W_LANES weights;
    weights.bits = READ(W, tap * COLUMNS + channel);
#endif
    UNROLL for (int lane = 0; lane < X_WIDTH; lane++) {
        const ACC value = X_VALUE(cell.at[lane]);
#ifndef W
        results[lane] = COMBINE(results[lane], value);
#elif FLOATING
        results[lane] = add_product(value, W_VALUE(weights.at[lane]), results[lane]);
#else
        results[lane] += (value - X_OFFSET) * weights.at[lane];
#endif
    }
}

KERNEL run(KERNEL_PARAMETERS) {
    const uint item = ITEM_ID, runs = (uint)COLUMNS / X_WIDTH, across = TILES(OUT_X, PIXELS);
    if (item >= ITEMS) return;
    const uint line = item / runs / across;
    const int channel = item % runs * X_WIDTH, first = item / runs % across * PIXELS;
    const int image = line / OUT_Y, top = line % OUT_Y * STRIDE_Y - PAD_Y, left = first * STRIDE_X - PAD_X;

    ACC results[PIXELS][X_WIDTH];
    UNROLL for (int pixel = 0; pixel < PIXELS; pixel++)
        UNROLL for (int lane = 0; lane < X_WIDTH; lane++) results[pixel][lane] = NEUTRAL;

#if SMALL_WINDOW && defined(W)
    // Padding is read as a value that adds nothing, so that no branch stands between the loads.
#if KERNEL_Y > 5
    _Pragma("nounroll")  // so much straight code is slower
#else
    UNROLL
#endif
    for (int ky = 0; ky < KERNEL_Y; ky++) {
        const int y = top + ky * DILATION_Y;
        X_LANES cells[SPAN];
        UNROLL for (int i = 0; i < SPAN; i++) {
            cells[i].bits = (X_BITS)(X_PADDING);
            if ((uint)y < IN_Y && (uint)(left + i) < IN_X)
                cells[i].bits = READ(X, ((image * IN_Y + y) * IN_X + left + i) * COLUMNS + channel);
        }
        UNROLL for (int kx = 0; kx < KERNEL_X; kx++)
            UNROLL for (int pixel = 0; pixel < PIXELS; pixel++)
                take(ARGUMENTS, results[pixel], cells[pixel * STRIDE_X + kx * DILATION_X], ky * KERNEL_X + kx,
                     channel);
    }
#else
    ACC totals[X_WIDTH] = {0};
    uint taken = 0;
    UNROLL_WINDOW for (int ky = 0; ky < KERNEL_Y; ky++) {
        const int y = top + ky * DILATION_Y;
        if ((uint)y >= IN_Y) continue;
        UNROLL_WINDOW for (int kx = 0; kx < KERNEL_X; kx++) {
            const int x = left + kx * DILATION_X;
            if ((uint)x >= IN_X) continue;
            X_LANES cell;
            cell.bits = READ(X, ((image * IN_Y + y) * IN_X + x) * COLUMNS + channel);
            take(ARGUMENTS, results[0], cell, ky * KERNEL_X + kx, channel);
#if FLOAT_SUMS && !SMALL_WINDOW
            if (++taken % BLOCK_TAPS == 0) CARRY_ALL(totals, results[0], X_WIDTH);
#endif
        }
    }
#if FLOAT_SUMS && !SMALL_WINDOW
    ADD_ALL(totals, results[0], X_WIDTH);
#endif
#endif
    UNROLL for (int pixel = 0; pixel < PIXELS; pixel++)
        if (first + pixel < OUT_X) finish(ARGUMENTS, line * OUT_X + first + pixel, channel, results[pixel]);
}
