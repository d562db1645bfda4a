/* Argmax and argmin: along the middle axis of [outer, length, inner], the position of the first
 * element that no other BEATS, or of the first NaN. */
INLINE void KERNEL(Words args, __global const T *x, __global long *result) {
    const word length = args[1], inner = args[2];
    const Share share = my_share(args[0], inner);
    EACH_LINE(share) for (word column = share.first; column < share.end; column++) {
        __global const T *values = x + line * length * inner + column;
        word position = 0;
        T best = values[0];
        for (word i = 1; i < length && best == best; i++) {
            const T value = values[i * inner];
            if (value BEATS best || value != value) best = value, position = i;
        }
        result[line * inner + column] = position;
    }
}
