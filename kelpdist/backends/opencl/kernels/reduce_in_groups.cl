/* For GPUs: `lanes` work-items share one result, and join their totals in a tree of fixed shape. */
INLINE void KERNEL(Words args, __global const OPERAND *x, __global TOTAL *totals,
                   __global T *result, __local TOTAL *tree) {
    const Reduction r = *(__global const Reduction *)args;
    const int me = get_local_id(0), lanes = r.lanes, results = get_local_size(0) / lanes;
    /* Neighbouring work-items read neighbouring elements. */
    const int lane = r.inner == 1 ? me % lanes : me / results;
    const int apart = r.inner == 1 ? 1 : results;
    const word at = get_group_id(0) * results + (r.inner == 1 ? me / lanes : me % results);
    word o = at;
    const word column = next_digit(&o, r.inner), first = next_digit(&o, r.parts) * r.segment;
    const word end = o < r.outer ? min(first + r.segment, r.length) : 0;

    TOTAL total = START;
    for (word i = first + lane; i < end; i += lanes) {
        const TOTAL value = WIDEN(x[(o * r.length + i) * r.inner + column]);
        total = COMBINE(total, value);
    }
    tree[me] = total;
    for (int reach = lanes / 2; reach; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < reach) tree[me] = COMBINE(tree[me], tree[me + reach * apart]);
    }
    if (!lane && o < r.outer) KERNEL_store(r, totals, result, at, tree[me]);
}
