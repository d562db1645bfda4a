/* The first half of `distinct`, from the sorted keys of the ids. Each id's first position gets a
 * new key, by its rank; all other keys go behind those. `places` holds the former for now. */
INLINE void KERNEL(Words args, __global const long *keys, __global long *by_rank,
                   __global long *places, __global long *nexts) {
    const word count = args[0], bits = args[1], limit = args[2], ranks = args[3];
    const word mask = (1L << bits) - 1;
    EACH_KEY(count) {
        const word id = keys[at] >> bits, position = keys[at] & mask, base = id << bits;
        Words cut = args + 4; /* The first is 0, and the last is `count`. */
        while (cut[1] <= position) cut++;
        const bool is_first = !at || keys[at - 1] < base + cut[0];
        const bool is_last = at + 1 == count || keys[at + 1] >= base + cut[1];
        const word first = is_first ? position : keys[keys_below(keys, at, base + cut[0])] & mask;
        const word rank = id - quotient(id, ranks) * ranks;
        by_rank[at] = (is_first && id < limit ? rank : ranks) << bits | position;
        places[position] = id < limit ? rank << bits | first : -1;
        nexts[position] = is_last || id == limit ? -1 : keys[at + 1] & mask;
    }
}

