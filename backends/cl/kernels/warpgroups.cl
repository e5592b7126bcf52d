// The tensor cores of NVIDIA's Hopper. Four warps add A [64 rows, 16 halves of K] times B [the same K, columns] to
// their sums, in the background and straight from local memory. A warp has 16 rows, laid out as a row of `mma`s.
//
// The driver's compiler refuses these instructions, and more than 48 KiB of local memory. So they pass through it
// as comments, which `building.py` opens. `hopper.py` prints `start_product`, whose operands go by its columns.

#define HOPPER "//sm_90a "

// So many bytes of local memory.
#if LINKED
#define LARGE_LOCAL(name, bytes) LOCAL(uint4, name, (bytes) / 16)
#else
#define LARGE_LOCAL(name, bytes) \
    local uint4 *name;           \
    __asm__ volatile(HOPPER ".shared .align 1024 .b8 large[%1]; mov.u64 %0, large;" : "=l"(name) : "n"(bytes))
#endif

// An operand has a line of 4 or 8 chunks for each row or column. This tells of a chunk in the first line: its
// place, and then the distance of eight lines and their swizzle.
INLINE uint2 describe(local const uint4 *chunk, int chunks) {
    return (uint2)(local_address(chunk) >> 4 | 1 << 16, 8 * chunks | (chunks == 8 ? 1u : 2u) << 30);
}

// Between a work-item's writes to local memory and the barrier after which products read them.
#define PUBLISH() __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define BEGIN_PRODUCTS() __asm__ volatile(HOPPER "wgmma.fence.sync.aligned;" ::: "memory")
#define END_PRODUCTS() __asm__ volatile(HOPPER "wgmma.commit_group.sync.aligned;" ::: "memory")
// Waits for the warp's batches of products, but for the latest few.
#define AWAIT_PRODUCTS(but) __asm__ volatile(HOPPER "wgmma.wait_group.sync.aligned %0;" ::"n"(but) : "memory")
// The compiler does not know of the background: this keeps reads of a sum after that wait.
#define SETTLE(sum) __asm__ volatile("" : "+f"(sum)::"memory")

// The same number, which the compiler now knows to be one for the whole warp.
INLINE uint warp_uniform(uint number) {
    __asm__("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(number));
    return number;
}
