// TEAM work-items of a group, SPACING apart, share one reduction. A team of one needs no barrier.
// GATHER gives every member the combination of the team's values. The whole work-group must call it.

#define MEMBER ((int)(get_local_id(0) / SPACING % TEAM))
#define TEAM_INDEX ((uint)(GROUP_ID * (GROUP / TEAM) \
                    + get_local_id(0) / (SPACING * TEAM) * SPACING + get_local_id(0) % SPACING))

#if TEAM == 1
#define SHARED(type, name)
#define GATHER(board, value, combine)
#elif PTX && SPACING == 1
// Members in one warp swap their values directly. `combine` must not depend on the order of its operands.
#define SHARED(type, name)         \
    BOARD(type, name, GROUP / 32); \
    typedef union { type whole; int words[TILES(sizeof(type), 4)]; } name##_words
#define GATHER(board, value, combine)                                                                    \
    do {                                                                                                 \
        UNROLL for (int reach = min(TEAM, 32) / 2; reach; reach /= 2) {                                  \
            board##_words other = {value};                                                               \
            UNROLL for (int word = 0; word < TILES(sizeof(value), 4); word++)                            \
                __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(other.words[word]) : "r"(reach)); \
            value = combine(value, other.whole);                                                         \
        }                                                                                                \
        if (TEAM <= 32) break;                                                                           \
        const uint first = get_local_id(0) / TEAM * (TEAM / 32);                                         \
        if (get_local_id(0) % 32 == 0) board[get_local_id(0) / 32] = value;                              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                    \
        value = board[first];                                                                            \
        UNROLL for (int warp = 1; warp < TEAM / 32; warp++) value = combine(value, board[first + warp]); \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                    \
    } while (0)
#else
#define SHARED(type, name) BOARD(type, name, GROUP)
#define GATHER(board, value, combine)                                                     \
    do {                                                                                  \
        const int self = get_local_id(0);                                                 \
        board[self] = value;                                                              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                     \
        UNROLL for (int reach = TEAM / 2; reach; reach /= 2) {                            \
            if (MEMBER < reach) board[self] = combine(board[self], board[self + reach * SPACING]); \
            barrier(CLK_LOCAL_MEM_FENCE);                                                 \
        }                                                                                 \
        value = board[self - MEMBER * SPACING];                                           \
        barrier(CLK_LOCAL_MEM_FENCE);                                                     \
    } while (0)
#endif
