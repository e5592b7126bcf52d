// TEAM work-items of a group, SPACING apart, share one reduction. A team of one needs no barrier.

#define MEMBER ((int)(get_local_id(0) / SPACING % TEAM))
#define TEAM_INDEX ((uint)(get_group_id(0) * (GROUP / TEAM) \
                    + get_local_id(0) / (SPACING * TEAM) * SPACING + get_local_id(0) % SPACING))

#if TEAM == 1
#define SHARED(type, name)
#define GATHER(board, value, combine)
#else
#define SHARED(type, name) local type name[GROUP]
// Gives every member the combination of the team's values. The whole work-group must call it.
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
