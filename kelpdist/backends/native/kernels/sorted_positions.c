/* For each row, the positions of its first `count` elements in sorted order. A heap holds the best
 * so far, with the last of them on top, so a few of a long row cost little more than reading it. */
static void KERNEL_sift_down(const T *row, int64_t *heap, word size, word at, int64_t position) {
    const T value = row[position];
    for (word child; (child = 2 * at + 1) < size; at = child) {
        const word right = SMALLER(child + 1, size - 1);
        child += PRECEDES(row[heap[child]], heap[child], row[heap[right]], heap[right], DESCENDING);
        if (!PRECEDES(value, position, row[heap[child]], heap[child], DESCENDING)) break;
        heap[at] = heap[child];
    }
    heap[at] = position;
}

word KERNEL(const word *args) {
    const word rows = args[2], length = args[3], count = args[4];
    for (word r = 0; r < rows && count; r++) {
        const T *row = (const T *)args[0] + r * length;
        int64_t *heap = (int64_t *)args[1] + r * count;
        for (word i = count - 1; i >= 0; i--) KERNEL_sift_down(row, heap, count, i, i);
        for (word i = count; i < length; i++)
            if (PRECEDES(row[i], i, row[heap[0]], heap[0], DESCENDING))
                KERNEL_sift_down(row, heap, count, 0, i);
        for (word size = count - 1; size > 0; size--) {
            const int64_t last = heap[0];
            KERNEL_sift_down(row, heap, size, 0, heap[size]);
            heap[size] = last;
        }
    }
    return 0;
}
