// All TURNS of a loop, for the one row of the batch that is this work-group's. The host lists the parts of a turn in
// BODY. Where their tensors lie follows from TURN.

#define ADD_INTEGERS(x, w, sum) ((sum) + (x) * (w))

#define RUN_MAP(part, finish)                                                                              \
    for (int column = self; column < part##COLUMNS; column += GROUP) finish(ARGUMENTS, GROUP_ID, column, 0); \
    barrier(CLK_GLOBAL_MEM_FENCE);

// The row of X times W [K, RUNS of 4 columns]. A work-item sums a run over its SHARE of K, in one of the SLICES. The
// first KEPT weights of its share stay in its registers for all turns.
#define K_OF(part, item, i) ((item) / part##RUNS * part##SHARE + (i))
#define WEIGHTS(part, item, i) \
    READ(part##W, (min(K_OF(part, item, i), part##K - 1) * part##RUNS + (item) % part##RUNS) * 4)
#define KEEP_WEIGHTS(part)                      \
    part##W_BITS part##kept[part##KEPT + 1];    \
    UNROLL for (int i = 0; i < part##KEPT; i++) part##kept[i] = WEIGHTS(part, self, i);
#define ADD_TERMS(part, i, bits)                                                                           \
    if (part##SLICES * part##SHARE == part##K || K_OF(part, item, i) < part##K) {                          \
        const part##ACC x = part##X_VALUE(part##X[GROUP_ID * part##X_STEP + K_OF(part, item, i)]);         \
        const part##W_LANES w = {bits};                                                                    \
        UNROLL for (int lane = 0; lane < 4; lane++)                                                        \
            sums[lane] = part##ADD(x - part##X_OFFSET, (part##ACC)part##W_VALUE(w.at[lane]), sums[lane]);  \
    }
#define RUN_PRODUCT(part, finish)                                                                          \
    for (int item = self; item < part##SLICES * part##RUNS; item += GROUP) {                               \
        part##ACC sums[4] = {0};                                                                           \
        UNROLL for (int i = 0; i < part##KEPT; i++) ADD_TERMS(part, i, part##kept[i])                      \
        _Pragma("unroll 8") for (int i = part##KEPT; i < part##SHARE; i++) ADD_TERMS(part, i, WEIGHTS(part, item, i)) \
        UNROLL for (int lane = 0; lane < 4; lane++) ((local part##ACC *)partial)[item * 4 + lane] = sums[lane]; \
    }                                                                                                      \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                          \
    for (int column = self; column < part##COLUMNS; column += GROUP) {                                     \
        part##ACC sum = 0;                                                                                 \
        UNROLL for (int slice = 0; slice < part##SLICES; slice++)                                          \
            sum += ((local part##ACC *)partial)[slice * part##RUNS * 4 + column];                          \
        finish(ARGUMENTS, GROUP_ID, column, &sum);                                                         \
    }                                                                                                      \
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

KERNEL run(KERNEL_PARAMETERS) {
    LOCAL(uint4, partial, PARTIAL_CHUNKS);
    const int self = get_local_id(0);
    FIRST
    for (int TURN = 0; TURN < TURNS; TURN++) {
        BODY
    }
}
