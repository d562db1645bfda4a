/* Running sums along the middle axis of [outer, length, inner], in the type TOTAL. */
INLINE void KERNEL(Words args, __global const T *x, __global T *sums) {
    const word length = args[1], inner = args[2], exclusive = args[3], reverse = args[4];
    const Share share = my_share(args[0], inner);
    EACH_LINE(share) for (word column = share.first; column < share.end; column++) {
        TOTAL total = START;
        for (word step = 0; step < length; step++) {
            const word at = (line * length + (reverse ? length - 1 - step : step)) * inner + column;
            if (exclusive) sums[at] = NARROW(total);
            total = COMBINE(total, WIDEN(x[at]));
            if (!exclusive) sums[at] = NARROW(total);
        }
    }
}
