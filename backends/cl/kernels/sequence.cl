// Several small maps, all by one work-group. The host lists them in BODY, and where one must wait for another.

#define WAIT barrier(CLK_GLOBAL_MEM_FENCE);
#define RUN_MAP(map, finish, first)                                                                 \
    for (uint item = (get_local_id(0) + GROUP - first) % GROUP; item < map##ITEMS; item += GROUP) \
        finish(ARGUMENTS, item / map##ACROSS, item % map##ACROSS * map##OUT_WIDTH, 0);

KERNEL run(KERNEL_PARAMETERS) { BODY }
