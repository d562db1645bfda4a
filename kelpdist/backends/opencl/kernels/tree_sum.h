/* Adds up the rows of one id by the batch's tree, in the order that ops/rows.py describes. Two
 * neighbours are joined the sooner, the longer their paths stay together. So this is the parsing of
 * an expression, in which the XOR of two paths is the precedence of a plus. */
INLINE T KERNEL_close(T value, uint fork, const T *lefts, const uint *forks, int *height) {
    while (*height && forks[*height - 1] <= fork) {
        const T left = lefts[--*height];
        value = COMBINE(left, value);
    }
    return value;
}

INLINE T KERNEL_add(T value, T term, uint fork, T *lefts, uint *forks, int *height) {
    if (!fork) return COMBINE(value, term);
    value = KERNEL_close(value, fork, lefts, forks, height);
    lefts[*height] = value, forks[(*height)++] = fork;
    return term;
}

