// Several kernels, the links, in one launch. Each has a range of the work-groups. The host lists them in LINKS, with
// that range, the size of their own work-groups, the range of their numbers, and their call.
//
// A work-group waits until DONE has counted all those of the links before its own. The device starts work-groups in
// the order of their numbers, so what one waits for is running or done, however few the device has room for.

INLINE void await_groups(volatile global uint *done, uint count) {
    while (*done < count) {}
#if PTX
    // Only now: this empties the unit's cache, which other work-groups are using.
    __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(done) : "memory");
#else
    mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

// The last of all leaves DONE at zero for the next launch.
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
    uint first, end, items, first_number, numbers;
} Link;

#define FIND(first, end, items, first_number, numbers, call) \
    if (group >= first) own = (Link){first, end, items, first_number, numbers};
#define RUN(first, end, items, first_number, numbers, call) \
    if (group < end) call; else

KERNEL run(KERNEL_PARAMETERS) {
#ifdef LARGE_LOCAL
    LARGE_LOCAL(pool, POOL_BYTES);
#else
    LOCAL(uint4, pool, POOL_BYTES / 16);
#endif
    const uint self = get_local_id(0);
    const uint group = get_group_id(0) + get_global_offset(0) / GROUP;  // a profile launches each link alone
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
    if (self == 0 && own.first) await_groups(DONE, own.first);
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    LINKS(RUN) {}
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (self == 0) count_group(DONE, GROUPS, own.end < GROUPS);
}
