/* A fused elementwise step, for GPUs. A work-item takes up to four elements, which are `span` apart
 * along the outermost axis. Each axis has its size and a stride for each operand in `args`, from
 * the innermost on. maps.py fills in the capitals. */
INLINE void KERNEL(Words args, OPERANDS) {
    word rest = my_item(), OFFSETS;
    if (rest >= args[0]) return;
    const word span = args[1];
    Words axis = args + 3;
    for (int left = args[2]; left; left--, axis += 1 + COUNT) {
        const word index = next_digit(&rest, axis[0]);
        PER_AXIS
    }
    const word index = rest;
    PER_AXIS
    int count = UP_TO_FOUR(axis[0] - index, span);
    PER_ITEM
    ROLLED for (; count; count--) {
        PER_ELEMENT
    }
}

