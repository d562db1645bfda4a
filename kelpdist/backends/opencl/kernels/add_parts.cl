/* Adds up, in order, the copies of C into which the parts of a product went. */
INLINE void KERNEL(Words args, __global const T *parts, __global T *result) {
    const word size = args[0], count = args[1];
    const Share share = my_share(1, size);
    EACH_LINE(share) EACH_BUNCH(share) {
        T totals[LANES];
        EACH_LANE totals[l] = 0;
        for (word part = 0; part < count; part++)
            EACH_LANE totals[l] += parts[part * size + column + l];
        EACH_LANE result[column + l] = totals[l];
    }
}
