/* For GPUs: reduces [outer, length, inner] over its middle axis. One formula gives the terms, and
 * another takes the totals. reductions.py explains the order, and fills in the capitals.
 *
 * The tree over the `rows` is made perfect by empty `leaves`, and each leaf has `chains` chains.
 * A work-item takes a `run` of these, `lanes` work-items take a part, and neighbouring work-items
 * take `columns` neighbouring columns. All these counts but the first are powers of two. */
INLINE void KERNEL(Words args, OPERANDS, __local void *shared) {
    const word outer = args[0], inner = args[1], terms = args[2];
    const uint rows = args[3], leaves = args[4], chains = args[5], run = args[6], parts = args[7];
    const int columns = args[8], lanes = args[9];
    Words strides = args + 10;

    const int to_lane = 31 - clz(columns), to_leaf = 31 - clz(chains);
    const int lane = (int)get_local_id(0) >> to_lane & (lanes - 1);
    word o = my_item() >> (to_lane + 31 - clz(lanes));
    const word block = next_digit(&o, (inner + columns - 1) >> to_lane);
    const word column = block * columns + (get_local_id(0) & (columns - 1));
    const word part = next_digit(&o, parts), first = (part * lanes + lane) * run;
    const bool is_real = o < outer && column < inner;
    PER_ITEM

    /* A leaf holds a row if its number, with the bits reversed, is less than `rows`. */
    uint leaf = first >> to_leaf, chain = first & (chains - 1), row = 0, reversed = 0;
    for (uint bit = leaves / 2, mirrored = 1, count = rows; bit; bit /= 2, mirrored *= 2) {
        const uint left = count - count / 2;
        if (leaf & bit) row += left, count -= left, reversed |= mirrored;
        else count = left;
    }
    for (uint done = 0; done < run; done++) {
        PER_CHAIN
        const word end = is_real && reversed < rows ? (row + 1) * terms : 0;
        for (word i = row * terms + chain; i < end;) {
            int count = UP_TO_FOUR(end - i, (word)chains);
            LOADS
            ROLLED for (; count; count--, i += chains) {
                PER_TERM
            }
        }
        /* As in counting in binary, each carry joins two subtrees of one size. */
        int level = 0;
        for (; done >> level & 1; level++) {
            POP
        }
        if (done + 1 == run) break;
        PUSH
        if (++chain < chains) continue;
        row += reversed < rows;
        reversed ^= leaves - (leaves >> popcount(leaf ^ (leaf + 1)));
        leaf++, chain = 0;
    }
    JOINS
    if (is_real && !lane) {
        const word at = (o * inner + column) * parts + part;
        PER_RESULT
    }
}

