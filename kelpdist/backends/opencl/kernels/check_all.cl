/* Whether one of some booleans is false. `args` has their number, and each one's offset. */
INLINE bool KERNEL(Words args, __global const uchar *flags) {
    const Share share = my_share(1, args[0]);
    int missing = 0;
    EACH_LINE(share) EACH_COLUMN(share) missing |= !flags[args[1 + column]];
    return missing;
}
