#ifndef JOIN_LANES
/* Joins the totals of `lanes` work-items, which are `apart` from each other, by a binary tree:
 * neighbours first. Each of them gets the result. `shared` has eight bytes for each work-item. */
#define JOIN_LANES(Total, COMBINE, total, lane, lanes, apart)                          \
    {                                                                                  \
        __local Total *mine = (__local Total *)shared + get_local_id(0);               \
        *mine = total;                                                                 \
        for (int reach = 1; reach < lanes; reach *= 2) {                               \
            barrier(CLK_LOCAL_MEM_FENCE);                                              \
            if (!(lane & (2 * reach - 1))) *mine = COMBINE(*mine, mine[reach * apart]); \
        }                                                                              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                  \
        total = mine[-lane * apart];                                                   \
        barrier(CLK_LOCAL_MEM_FENCE);                                                  \
    }
#endif

