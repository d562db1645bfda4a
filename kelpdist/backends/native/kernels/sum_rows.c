/* sums[k, :] adds up the list that begins at firsts[k], unless that is padding. */
word KERNEL(const word *args) {
    const int64_t *firsts = (const int64_t *)args[1];
    T *sums = (T *)args[4];
    const word count = args[5], width = args[6];
    const KERNEL_Lists lists = {
        (const T *)args[0], (const int64_t *)args[2], (const int64_t *)args[3],
        width, args[7], args[8],
    };
    for (word k = 0; k < count; k++)
        if (firsts[k] >= 0) KERNEL_add_list(&lists, firsts[k], sums + k * width);
    return 0;
}
