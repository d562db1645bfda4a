/* result[i] = scores[i, labels[i]]. */
INLINE void KERNEL(Words args, __global const T *scores, __global const long *labels,
                   __global T *result) {
    const word classes = args[1];
    const Share share = my_share(1, args[0]);
    EACH_LINE(share) EACH_COLUMN(share) result[column] = scores[column * classes + labels[column]];
}
