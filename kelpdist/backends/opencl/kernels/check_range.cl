/* Whether an index lies outside 0 to the limit, which is a size or, if STORED, an operand.
 * In a PADDED list, -1 is allowed too. */
INLINE bool KERNEL(Words args, __global const long *indices, __global const long *stored) {
    const Share share = my_share(1, args[0]);
    const ulong limit = STORED ? *stored : args[1];
    int outside = 0;
    EACH_LINE(share) EACH_COLUMN(share)
        outside |= (ulong)indices[column] + PADDED >= limit + PADDED;
    return outside;
}
