INLINE void KERNEL(Words args, __global T *result) {
    const Share share = my_share(1, args[0]);
    const T value = args[1];
    EACH_LINE(share) EACH_COLUMN(share) result[column] = value;
}
