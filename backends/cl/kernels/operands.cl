// What the kernels for x [M, K] times weights [K, N] share. A convolution is such a product, whose rows
// are output pixels, whose K runs over the window's taps and channels, and whose matrices are its groups.
//
// A work-group computes TILE_M x TILE_N results, and splits K into SLICES. x is read in chunks of DEPTH
// elements. A WORD is what one multiply-add takes from each side: an element as an ACC or, with PACKED
// bytes, four of them. Packed bytes are signed, and their offsets are settled after the sum.

// With LONG_SUMS, a work-item carries its sums into totals after each block of about 512 additions.
#define ENDS_BLOCK(start, stride, additions) (((start) / (stride) + 1) % TILES(512, additions) == 0)

#define IN_K(k) (WHOLE_ROUNDS || (k) < K)

// The staged kernels can also take K in PARTS of PART_K, each with work-groups and results of its own.
#define FIRST_K(tile) (PARTS > 1 ? tile.part * PART_K : 0)
#define END_K(tile) (PARTS > 1 ? min(FIRST_K(tile) + PART_K, (uint)K) : K)

typedef struct {
    uint matrix, part;
    int top, left;
    float statistic;  // of x's one row, for the formula that gives x
} Tile;

INLINE Tile own_tile(PARAMETERS) {
    const uint group = GROUP_ID, across = TILES(N, TILE_N), down = TILES(M, TILE_M);
    const uint layer = MANY_MATRICES ? group / across / down : 0;
    const Tile tile = {PARTS > 1 ? 0 : layer, PARTS > 1 ? layer : 0,
                       (MANY_MATRICES ? group / across % down : group / across) * TILE_M, group % across * TILE_N, 0};
    return tile;
}

// Every work-group sums the row for itself, which takes less time than a launch.
#if TERMS_COMPUTED
#define TAKE_STATISTIC(tile)                                                                       \
    SHARED(float, board);                                                                          \
    float sum = 0;                                                                                 \
    for (int k = get_local_id(0) * TERMS_WIDTH; k < K; k += GROUP * TERMS_WIDTH) {                 \
        const TERMS_LANES terms = compute_terms(ARGUMENTS, 0, k, 0);                               \
        UNROLL for (int lane = 0; lane < TERMS_WIDTH; lane++) sum += TERMS_VALUE(terms.at[lane]);  \
    }                                                                                              \
    GATHER(board, sum, COMBINE_sum);                                                               \
    tile.statistic = statistic(ARGUMENTS, 0, 0, sum)
#else
#define TAKE_STATISTIC(tile)
#endif

// A row of x, or its number if x is computed. For a convolution, `at` is where its window would start, perhaps before the image.
typedef struct {
    uint at;
    int y, x;
} Row;

INLINE Row row_of(PARAMETERS, Tile tile, int index) {
    const uint m = min((uint)tile.top + index, (uint)M - 1);
    Row row = {0, 0, 0};
#if CONVOLUTION
    row.y = m / OUT_X % OUT_Y * STRIDE_Y - PAD_Y;
    row.x = m % OUT_X * STRIDE_X - PAD_X;
    row.at = ((m / OUT_X / OUT_Y * IN_Y + row.y) * IN_X + row.x) * CHANNELS + tile.matrix * TAP_DEPTH;
#elif X_COMPUTED
    row.at = tile.matrix * M + m;
#else
    row.at = X_MATRIX(tile.matrix) + m * X_STEP;
#endif
    return row;
}

// Whether element k of a row exists, and where.
INLINE bool locate(PARAMETERS, Row row, uint k, int *at) {
#if CONVOLUTION
    const uint tap = k / TAP_DEPTH, y = tap / KERNEL_X * DILATION_Y, x = tap % KERNEL_X * DILATION_X;
    *at = row.at + (y * IN_X + x) * CHANNELS + k % TAP_DEPTH;
    return IN_K(k) & row.y + y < IN_Y & row.x + x < IN_X;
#else
    *at = row.at + k;
    return IN_K(k);
#endif
}

typedef union {
    X_BITS parts[DEPTH / X_WIDTH];
    X_T at[DEPTH];
#if PACKED || MMA
    int words[4];
    uint4 bits;
#endif
} Chunk;

INLINE Chunk load_x(PARAMETERS, Tile tile, Row row, int k) {
    Chunk chunk;
    UNROLL for (int part = 0; part < DEPTH / X_WIDTH; part++) {
        int at;
        chunk.parts[part] = (X_BITS)(X_PADDING);
        if (!locate(ARGUMENTS, row, k + part * X_WIDTH, &at)) continue;
#if X_COMPUTED
        chunk.parts[part] = compute_x(ARGUMENTS, row.at, k + part * X_WIDTH, tile.statistic).bits;
#else
        chunk.parts[part] = READ(X, at);
#endif
    }
    return chunk;
}

#if PACKED
#define PER_WORD 4
#define X_WORD(chunk, i) (chunk.words[i] ^ SIGN_BITS)
#define ONES 0x01010101
#else
#define PER_WORD 1
#define X_WORD(chunk, i) ((ACC)X_VALUE(chunk.at[i]) - X_OFFSET)
#endif
#define WORDS (DEPTH / PER_WORD)

#if !MMA
// A work-item's place among those that lie `across` in a row. Four neighbours make a square: local memory serves
// twice as many at once if they read in pairs.
INLINE uint2 place_in_tile(uint item, uint across) {
    return (uint2)(item / 2 % across, item / 2 / across * 2 + item % 2);
}

// RUN neighbours in a row of the weights, or of the results.
typedef union {
    VECTOR(ACC, RUN) all;
    ACC at[RUN];
} Run;

// Columns beyond the last repeat others; their results are not stored.
#ifdef BITS
// Block-quantized weights: W [words of K, N] has codes of BITS, and SCALES and ZEROS are [blocks, N].
INLINE Run load_weights(PARAMETERS, Tile tile, uint k, int column) {
    const uint word = min(k / (32 / BITS), (uint)K / (32 / BITS) - 1), n = min(column, W_COLUMNS - RUN);
    const uint block = word / BLOCK_WORDS * W_COLUMNS + n;
    const W_LANES codes = {READ(W, word * W_COLUMNS + n)};
    const SCALES_LANES scales = {READ(SCALES, block)};
#ifdef ZEROS
    const ZEROS_LANES zeros = {READ(ZEROS, block)};
#endif
    Run run;
    UNROLL for (int lane = 0; lane < RUN; lane++) {
        // A code in the low bits of 2^23 is a float at once; a conversion is several times slower.
        const float raised = as_float(0x4b000000 | (uint)codes.at[lane] >> k % (32 / BITS) * BITS & (1 << BITS) - 1);
#ifdef ZEROS
        const float steps = raised - 0x1p23f - ZEROS_VALUE(zeros.at[lane]);
#else
        const float steps = raised - (0x1p23f + (1 << BITS - 1));
#endif
        run.at[lane] = steps * SCALES_VALUE(scales.at[lane]);
    }
    return run;
}
#else
INLINE Run load_weights(PARAMETERS, Tile tile, int k, int column) {
    Run run;
    run.all = 0;
    if (!PACKED && !IN_K(k)) return run;
    UNROLL for (int part = 0; part < RUN; part += W_WIDTH) {
        const int n = min(column + part, W_COLUMNS - W_WIDTH);
        W_LANES w;
        w.bits = READ(W, W_MATRIX(tile.matrix) + k / PER_WORD * W_STEP_K + n * W_STEP_N);
        UNROLL for (int lane = 0; lane < W_WIDTH; lane++) {
            run.at[part + lane] = W_VALUE(w.at[lane]);
#if defined(W_OFFSETS) && !PACKED
            run.at[part + lane] -= W_OFFSETS[(CONVOLUTION ? tile.matrix * N : 0) + n + lane];
#endif
        }
    }
    return run;
}
#endif

INLINE void multiply_add(Run *sums, ACC x, Run weights) {
#if PACKED
    UNROLL for (int lane = 0; lane < RUN; lane++) sums->at[lane] = dot4(x, weights.at[lane], sums->at[lane]);
#elif FLOATING
    MAY_CONTRACT
    sums->all = ADD_PRODUCT((VECTOR(ACC, RUN))(x), weights.all, sums->all);
#else
    sums->all += x * weights.all;
#endif
}
#endif

// Packed weights with offsets: each result is too large by its offset times the sum of its row of x.
#if PACKED && defined(W_OFFSETS)
#define ROW_SUMS 1
INLINE void settle(PARAMETERS, Tile tile, int n, ACC *sums, int row_sum) {
    UNROLL for (int lane = 0; lane < RUN; lane++)
        sums[lane] -= row_sum * W_OFFSETS[(CONVOLUTION ? tile.matrix * N : 0) + min(tile.left + n + lane, N - 1)];
}
#endif

// Stores OUT_WIDTH results, at row m and column n of the tile. Where those beyond the edges repeat the last row and
// the last REPEATED columns, they are stored again: without a branch, a tile's loads for `finish` all start at once.
INLINE void store(PARAMETERS, Tile tile, int m, int n, const ACC *results) {
    uint row = (uint)tile.top + m, column = (uint)tile.left + n;
#if defined(REPEATED) && SLICES == 1
    row = min(row, (uint)M - 1);
    column = min(column, N - REPEATED + column % REPEATED);
#else
    if (row >= M || column >= N) return;
#endif
#if CONVOLUTION
    finish(ARGUMENTS, tile.part * M + row, tile.matrix * N + column, results);
#else
    finish(ARGUMENTS, (tile.matrix + tile.part) * M + row, column, results);
#endif
}

// Each slice hands in its runs with `deliver`; then the whole work-group calls `collect`.
#if SLICES == 1
#define PARTIAL_SUMS local ACC *partial = 0
INLINE void collect(PARAMETERS, Tile tile, local ACC *partial) {}
#else
#define PARTIAL_SUMS LOCAL(ACC, partial, SLICES * TILE_M * TILE_N)

INLINE void collect(PARAMETERS, Tile tile, local ACC *partial) {
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint cell = get_local_id(0) * OUT_WIDTH; cell < TILE_M * TILE_N; cell += GROUP * OUT_WIDTH) {
        ACC results[OUT_WIDTH] = {0};
        UNROLL for (int slice = 0; slice < SLICES; slice++)
            UNROLL for (int lane = 0; lane < OUT_WIDTH; lane++)
                results[lane] += partial[slice * TILE_M * TILE_N + cell + lane];
        store(ARGUMENTS, tile, cell / TILE_N, cell % TILE_N, results);
    }
}
#endif

INLINE void deliver(PARAMETERS, Tile tile, local ACC *partial, int slice, int m, int n, const ACC *sums) {
#if SLICES > 1
    UNROLL for (int lane = 0; lane < RUN; lane++) partial[(slice * TILE_M + m) * TILE_N + n + lane] = sums[lane];
#else
    UNROLL_STORES for (int lane = 0; lane < RUN; lane += OUT_WIDTH) store(ARGUMENTS, tile, m, n + lane, sums + lane);
#endif
}
