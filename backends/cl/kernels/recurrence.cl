// All TURNS of a loop, for the one row of the batch that is this work-group's. The host lists the parts of a turn in
// BODY. Where their tensors lie follows from TURN.

#define ADD_INTEGERS(x, w, sum) ((sum) + (x) * (w))

#define RUN_MAP(part, finish)                                                                              \
    for (int column = self; column < part##COLUMNS; column += GROUP) finish(ARGUMENTS, GROUP_ID, column, 0); \
    barrier(CLK_GLOBAL_MEM_FENCE);

// The row of X times W [K, RUNS of 4 columns]. A work-item sums a run over its SHARE of K, in one of the SLICES.
#define RUN_PRODUCT(part, finish)                                                                          \
    for (int item = self; item < part##SLICES * part##RUNS; item += GROUP) {                               \
        const int first = item / part##RUNS * part##SHARE;                                                 \
        part##ACC sums[4] = {0};                                                                           \
        _Pragma("unroll 16") for (int i = 0; i < part##SHARE; i++) {                                       \
            const int k = min(first + i, part##K - 1);                                                     \
            const part##ACC x = (part##ACC)part##X_VALUE(part##X[GROUP_ID * part##X_STEP + k]) - part##X_OFFSET; \
            const part##W_LANES w = {READ(part##W, (k * part##RUNS + item % part##RUNS) * 4)};             \
            if (part##SLICES * part##SHARE == part##K || first + i < part##K)                              \
                UNROLL for (int lane = 0; lane < 4; lane++)                                                \
                    sums[lane] = part##ADD(x, (part##ACC)part##W_VALUE(w.at[lane]), sums[lane]);           \
        }                                                                                                  \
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
    for (int TURN = 0; TURN < TURNS; TURN++) {
        BODY
    }
}
