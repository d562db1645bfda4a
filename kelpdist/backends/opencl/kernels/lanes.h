#ifndef JOIN_LANES
/* Eight bytes of local memory for total number n of the work-item that is so far from this one. */
#define SLOT(Total, n, further)                                          \
    (*(__local Total *)((__local long *)shared + n * get_local_size(0) + \
                        get_local_id(0) + (further)))

/* Joins the totals of `lanes` work-items by a binary tree, neighbours first, into those of lane 0.
 * Each other lane will GIVE its own to its slots, and the lane `reach` before will TAKE them. */
#define JOIN_LANES(GIVE, TAKE)                              \
    for (int reach = 1; reach < lanes; reach *= 2) {        \
        if ((lane & (2 * reach - 1)) == reach) { GIVE }     \
        barrier(CLK_LOCAL_MEM_FENCE);                       \
        if ((lane & (2 * reach - 1)) == 0) { TAKE }         \
    }
#endif

