// Fourier transforms, as lowering/butterflies.py describes them. A work-group takes SIGNALS signals, each of
// which has ROOM slots of local memory. The host prints a `butterfly` for each radix, and lists the PASSES.

INLINE float2 product(float2 a, float2 b) {
    return (float2)(add_product(-a.y, b.y, a.x * b.x), add_product(a.y, b.x, a.x * b.y));
}

INLINE float2 number(global const float *at, int parts) { return (float2)(at[0], parts == 2 ? at[1] : 0.0f); }

INLINE float2 times(float2 value, global const float *factor, int parts) {
    return parts == 2 ? product(value, number(factor, 2)) : value * *factor;
}

#define POINT(tensor, row, point) (tensor + (tensor##_ROW(row) + (int)(point) * tensor##_STEP))
#define TWIDDLE(index) (((global const float2 *)TWIDDLES)[index])
#define EACH(item, count) for (uint item = get_local_id(0); item < SIGNALS * (count); item += GROUP)

// Neighbouring work-items take different blocks of the first pass, which lie in different banks.
#define PASS(butterfly, radix, span, twiddles, blocks, distance)                                    \
    EACH(item, COUNT / radix) {                                                                     \
        const uint own = item % (COUNT / radix), inner = own / blocks, position = inner % span;     \
        local float2 *legs = slots + item / (COUNT / radix) * ROOM + own % blocks * PITCH +         \
                             inner / span * (span * radix) + position;                              \
        float2 values[radix];                                                                       \
        UNROLL for (int leg = 0; leg < radix; leg++) values[leg] = legs[leg * distance];            \
        butterfly(values);                                                                          \
        legs[0] = values[0];                                                                        \
        UNROLL for (int leg = 1; leg < radix; leg++)                                                \
            legs[leg * distance] =                                                                  \
                span == 1 ? values[leg]                                                             \
                          : product(values[leg], TWIDDLE(twiddles + position * (radix - 1) + leg - 1)); \
    }                                                                                               \
    barrier(CLK_LOCAL_MEM_FENCE);

// Forward, the results are twice too large.
INLINE void tangle(PARAMETERS, local float2 *slots, global const int *cells) {
    EACH(item, COUNT / 2 + 1) {
        const uint bin = item % (COUNT / 2 + 1);
        local float2 *own = slots + item / (COUNT / 2 + 1) * ROOM;
        local float2 *low = own + cells[bin] / 2, *high = own + cells[COUNT - bin] / 2;
        const float2 a = *low;
        if (bin) {
            const float2 b = *high, sum = (float2)(a.x + b.x, a.y - b.y);
            const float2 turned = product((float2)(a.x - b.x, a.y + b.y), TWIDDLE(TANGLE_TWIDDLES + bin));
            *low = sum + turned;
            *high = (float2)(sum.x - turned.x, turned.y - sum.y);
        } else if (TO_REAL) {
            const float last = (*high).x;
            *low = (float2)(a.x + last, a.x - last);
        } else {
            *low = (float2)(2 * (a.x + a.y), 0.0f);
            *high = (float2)(2 * (a.x - a.y), 0.0f);
        }
    }
}

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(float, cells, 2 * SIGNALS * ROOM);
    local float2 *const slots = (local float2 *)cells;
    const uint first = GROUP_ID * SIGNALS;

    // Neighbouring work-items go ACROSS the signals where those are neighbours in memory.
    EACH(item, FILLED) {
        const uint signal = X_ACROSS ? item % SIGNALS : item / FILLED, row = first + signal;
        const uint point = X_ACROSS ? item / SIGNALS : item % FILLED;
        float2 value = (float2)(0.0f, 0.0f);
        if (row < ROWS && point < POINTS) {
            value = number(POINT(X, row, point), X_PARTS);
#ifdef BEFORE
            value = times(value, POINT(BEFORE, row, point), BEFORE_PARTS);
#endif
        }
        local float *cell = cells + 2 * signal * ROOM + INPUTS[point];
        cell[0] = value.x;
        if (!FROM_REAL) cell[1] = value.y;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#if TO_REAL
    tangle(ARGUMENTS, slots, INPUTS);
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    PASSES
#if FROM_REAL
    tangle(ARGUMENTS, slots, OUTPUTS);
    barrier(CLK_LOCAL_MEM_FENCE);
#endif

    EACH(item, BINS) {
        const uint signal = OUT_ACROSS ? item % SIGNALS : item / BINS, row = first + signal;
        const uint bin = OUT_ACROSS ? item / SIGNALS : item % BINS;
        if (row < ROWS) {
            local const float *cell = cells + 2 * signal * ROOM + OUTPUTS[bin];
            float2 value = (float2)(cell[0], TO_REAL ? 0.0f : cell[1]);
#ifdef AFTER
            value = times(value, POINT(AFTER, row, bin), AFTER_PARTS);
#endif
            global float *out = POINT(OUT, row, bin);
            out[0] = value.x * SCALE + 0.0f;
            if (!TO_REAL) out[1] = value.y * SCALE + 0.0f;
        }
    }
}
