/* The second half of `distinct`, from link_ids.cl's keys once they are sorted. */
INLINE void KERNEL(Words args, __global const long *given, __global const long *keys,
                   __global long *counts, __global long *ids, __global long *firsts,
                   __global long *places) {
    const word count = args[0], bits = args[1], room = args[2], ranks = args[3];
    EACH_KEY(max(max(count, room), ranks)) {
        if (at < count && places[at] >= 0) places[at] = keys_below(keys, count, places[at]);
        if (at < room) {
            const bool is_listed = at < count && keys[at] >> bits < ranks;
            const word first = is_listed ? keys[at] & ((1L << bits) - 1) : -1;
            firsts[at] = first, ids[at] = first < 0 ? -1 : given[first];
        }
        if (at < ranks)
            counts[at] =
                keys_below(keys, count, (at + 1) << bits) - keys_below(keys, count, at << bits);
    }
}

