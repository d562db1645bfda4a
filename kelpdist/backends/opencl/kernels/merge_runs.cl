/* One pass of a merge sort of each row's positions. Runs of `run` positions are sorted already.
 * Each element searches the neighbouring run for its own place, so all can move at once. Only the
 * first `kept` places of a row are written. */
INLINE void KERNEL(Words args, __global const T *x, __global const long *runs,
                   __global long *merged) {
    const word length = args[1], run = args[2], kept = args[3], descending = args[4];
    const Share share = my_share(args[0], length);
    EACH_LINE(share) for (word column = share.first; column < share.end; column++) {
        __global const T *row = x + line * length;
        const word mine = run > 1 ? runs[line * length + column] : column;
        const T value = row[mine];
        const word other = min((column & -run) ^ run, length);
        word low = other, high = min(other + run, length);
        while (low < high) {
            const word middle = (low + high) >> 1;
            const word theirs = run > 1 ? runs[line * length + middle] : middle;
            const T rival = row[theirs];
            if (PRECEDES(rival, theirs, value, mine, descending)) low = middle + 1;
            else high = middle;
        }
        const word place = (column & -(2 * run)) + (column & (run - 1)) + low - other;
        if (place < kept) merged[line * kept + place] = mine;
    }
}
