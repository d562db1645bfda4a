/* A fused step that also reduces its rows, for GPUs. `lanes` work-items share a row. Each pass over
 * it computes what it needs from the operands, which are in cache after the first. Only the last
 * pass writes results. maps.py fills in the capitals; `args` are the lanes, then as in map.cl. */
INLINE void KERNEL(Words args, OPERANDS, __local void *shared) {
    const int lanes = args[0], lane = get_local_id(0) & (lanes - 1), axes = args[3];
    const word line = my_item() >> (31 - clz(lanes));
    /* Spare work-items do nothing, but must come to the barriers. */
    const int width = line < args[1] ? args[2] : 0;
    Words across = args + 4;
    PER_ITEM
    word rest = min(line, args[1] - 1), OFFSETS;
    Words axis = across + COUNT;
    for (int left = axes; left; left--, axis += 1 + COUNT) {
        const word index = next_digit(&rest, axis[0]);
        PER_AXIS
    }
    PASSES
    /* A row's single result may lie where one of its operands does, which all lanes read. */
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (width && !lane) {
        PER_LINE
    }
}

