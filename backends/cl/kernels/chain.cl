// Several kernels, the links, in one launch. Each has a range of the work-groups. The host lists them in LINKS, with
// that range, how many work-groups they await, the size of their own, the range of their numbers, and their call.
//
// A work-group waits until DONE has counted those of the earlier links that it needs. OpenCL starts work-groups in any
// order, so each takes its place from TICKETS when it starts. What it waits for has then started before it, however
// few the device has room for. Both counters are zero between launches.

#define DONE COUNTERS
#define TICKETS (COUNTERS + 64)  // in another line of the cache than the word that all are watching

INLINE uint take_ticket(volatile global uint *tickets, uint all) {
    uint ticket;
#if PTX
    __asm__ volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(tickets), "r"(all - 1));
#else
    if ((ticket = atomic_inc(tickets)) == all - 1) atomic_xchg(tickets, 0);
#endif
    return ticket;
}

INLINE void await_groups(volatile global uint *done, uint count) {
    while (*done < count) {}
#if PTX
    // Only now: this empties the unit's cache, which other work-groups are using.
    __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(done) : "memory");
#else
    mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

INLINE void count_group(volatile global uint *done, uint all, bool is_awaited) {
#if PTX
    if (is_awaited) __asm__ volatile("fence.acq_rel.gpu;" ::: "memory");
    __asm__ volatile("red.relaxed.gpu.global.inc.u32 [%0], %1;" ::"l"(done), "r"(all - 1) : "memory");
#else
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    if (atomic_inc(done) == all - 1) *done = 0;
#endif
}

typedef struct {
    uint first, end, awaited, items, first_number, numbers;
} Link;

#define FIND(first, end, awaited, items, first_number, numbers, call) \
    if (group >= first) own = (Link){first, end, awaited, items, first_number, numbers};
#define RUN(first, end, awaited, items, first_number, numbers, call) \
    if (group < end) call; else

KERNEL run(KERNEL_PARAMETERS) {
#ifdef LARGE_LOCAL
    LARGE_LOCAL(pool, POOL_BYTES);
#else
    LOCAL(uint4, pool, POOL_BYTES / 16);
#endif
    const uint self = get_local_id(0);
    local uint ticket;
    if (self == 0) ticket = take_ticket(TICKETS, GROUPS);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint group = ticket;
#if PTX
    __asm__("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(group));  // tells the compiler that a warp agrees on it
#endif
    Link own;
    LINKS(FIND)
#if PTX
    if (self >= own.items) return;  // barriers do not wait for warps that have left
#endif
#ifdef MOST_NUMBERS
    // After the wait, reading them from the table would take as long as a small kernel's other reads.
    local int own_numbers[MOST_NUMBERS];
    for (uint i = self; i < own.numbers; i += own.items) own_numbers[i] = NUMBERS[FIRST_NUMBER + own.first_number + i];
#endif
    if (self == 0 && own.awaited) await_groups(DONE, own.awaited);
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    LINKS(RUN) {}
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (self == 0) count_group(DONE, GROUPS, own.end < GROUPS);
}
