/* One pass of a merge sort. Each `run` of keys is sorted, and each `span` will be. No two keys are
 * equal, so a key's place is the number of smaller ones in its span. */
INLINE void KERNEL(Words args, __global const long *keys, __global long *merged) {
    const word count = args[0], run = args[1], span = args[2];
    EACH_KEY(count) {
        const word first = at & -span, end = min(first + span, count), key = keys[at];
        word place = first + (at & (run - 1));
        for (word start = first; start < end; start += run)
            if (start != (at & -run)) place += keys_below(keys + start, min(run, end - start), key);
        merged[place] = key;
    }
}

