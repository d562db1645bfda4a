/* For GPUs: sums[k, :] adds up rows[i / repeats, :] for i = firsts[k], nexts[i] and so on. */
INLINE void KERNEL(Words args, __global const T *rows, __global const long *firsts,
                   __global const long *nexts, __global const long *paths, __global T *sums) {
    const word width = args[1], repeats = args[2], ids_a_path = args[3];
    const Share share = my_share(args[0], width);
    EACH_LINE(share) {
        word i = firsts[line];
        T value = 0, lefts[32];
        uint forks[32], previous = i < 0 ? 0 : paths[quotient(i, ids_a_path)];
        int height = 0;
        while (i >= 0) {
            const word next = nexts[i];
            const uint path = paths[quotient(i, ids_a_path)];
            const T term = rows[quotient(i, repeats) * width + share.first];
            value = KERNEL_add(value, term, previous ^ path, lefts, forks, &height);
            previous = path, i = next;
        }
        value = KERNEL_close(value, UINT_MAX, lefts, forks, &height);
        sums[line * width + share.first] = value + 0; /* Never -0. */
    }
}

