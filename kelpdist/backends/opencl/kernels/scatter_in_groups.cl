/* For GPUs: what scatter.cl does, from the sorted keys of the indices. Each element of the table
 * finds its own among them. If they are those of a `batch` of rows, it adds by the batch's tree,
 * and `lanes` work-items take a subtree each. Neighbouring work-items take `columns` columns. */
INLINE void KERNEL(Words args, __global const T *rows, __global const long *keys,
                   __global T *table, __local void *shared) {
    const word outer = args[0], length = args[1], inner = args[2], count = args[3], pitch = args[4];
    const word bits = args[5], per_row = args[6], all_keys = pitch ? outer * count : count;
    const uint batch = args[7];
    const int columns = args[8], lanes = args[9], to_lane = 31 - clz(columns);
    const int lane = (int)get_local_id(0) >> to_lane & (lanes - 1);
    word o = my_item() >> (to_lane + 31 - clz(lanes));
    const word block = next_digit(&o, (inner + columns - 1) >> to_lane);
    const word column = block * columns + (get_local_id(0) & (columns - 1));
    const word line = o, index = next_digit(&o, length);
    const bool is_real = o < outer && column < inner;

    uint first_row = 0, own_rows = batch;
    for (int bit = lanes / 2; bit; bit /= 2) {
        const uint left = own_rows - own_rows / 2;
        if (lane & bit) first_row += left, own_rows -= left;
        else own_rows = left;
    }
    const word start = ((pitch ? line : index) << bits) + o * pitch + first_row * per_row;
    const word stop = start + own_rows * per_row, end = is_real ? all_keys : 0;
    const word first = keys_below(keys, end, start);

    T value = START, lefts[32];
    uint forks[32], previous = 0;
    int height = 0;
    for (word at = first; at < end && keys[at] < stop; at++) {
        const word i = keys[at] - start;
        const T term = rows[(o * count + first_row * per_row + i) * inner + column];
        uint path = 0, row = quotient(i, per_row), among = own_rows;
        for (uint levels = own_rows - 1; levels; levels /= 2) {
            const uint left = among - among / 2, is_second = row >= left;
            path = 2 * path + is_second, row -= is_second * left;
            among = is_second ? among - left : left;
        }
        value = KERNEL_add(value, term, at > first ? previous ^ path : 0, lefts, forks, &height);
        previous = path;
    }
    value = KERNEL_close(value, UINT_MAX, lefts, forks, &height);
    JOIN_LANES(SLOT(T, 0, 0) = value;, value = COMBINE(value, SLOT(T, 0, reach * columns));)
    if (is_real && !lane) table[line * inner + column] = value + 0;
}

