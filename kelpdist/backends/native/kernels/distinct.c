/* Finds the distinct ids with a hash table, and groups them by rank with one counting pass.
 * The result's fields are those of ops/rows.py, followed by its scratch space. */
word KERNEL(const word *args) {
    const int64_t *given = (const int64_t *)args[0];
    const word count = args[2], capacity = args[3], limit = args[4];
    const word ranks = args[5], padded = args[6], share = args[7], shares = args[8];
    const word *cut = args + 9; /* The last is `count`. */
    int64_t *counts = (int64_t *)args[1], *ids = counts + ranks, *firsts = ids + capacity;
    int64_t *places = firsts + capacity, *nexts = places + count, *first_seen = nexts + count;
    int64_t *moved = first_seen + capacity, *lasts = moved;
    int64_t *chosen = moved + capacity;
    SLOT *slots = (SLOT *)(chosen + count);

    word present = 0, outside = 0;
    for (word i = 0; i < count; i++) {
        const int is_padding = padded && given[i] == -1;
        present += !is_padding;
        outside |= !is_padding & ((uint64_t)given[i] >= (uint64_t)limit);
    }
    if (outside) return 1;

    /* Without a branch, which would be mispredicted half the time. */
    if (shares > 1) {
        present = 0;
        for (word i = 0; i < count; i++) {
            const uint64_t hash = (uint32_t)given[i] * 0x85EBCA6BU;
            chosen[present] = i;
            present += (given[i] >= 0) & (hash * shares >> 32 == share);
        }
    }

    /* At most a quarter full if the slots are short, and no larger than this step's ids need. */
    int bits = 1;
    while ((1L << bits) < 16 / (word)sizeof(SLOT) * (present < capacity ? present : capacity))
        bits++;
    const uint64_t mask = (1UL << bits) - 1;
    __builtin_memset(slots, -1, sizeof *slots << bits);
    word found = 0;
    for (word n = 0, outdated = 0; n < (shares > 1 ? present : count); n++) {
        const word i = shares > 1 ? chosen[n] : n;
        while (i >= *cut) outdated = found, cut++;
        const int64_t id = places[i] = given[i];
        nexts[i] = -1;
        if (id < 0) continue;
        uint64_t at = (uint64_t)id * 0x9E3779B97F4A7C15UL >> (64 - bits);
        while (slots[at] >= 0 && ids[slots[at]] != id) at = (at + 1) & mask;
        if (slots[at] < outdated) {
            ids[found] = id;
            firsts[found] = i;
            slots[at] = found++;
        } else {
            nexts[lasts[slots[at]]] = i;
        }
        lasts[places[i] = slots[at]] = i;
    }
    for (word k = found; k < capacity; k++) ids[k] = firsts[k] = -1;
    counts[0] = found;
    if (ranks == 1) return 0;

    __builtin_memset(counts, 0, ranks * sizeof *counts);
    for (word k = 0; k < found; k++) {
        counts[moved[k] = ids[k] % ranks]++;
        first_seen[k] = firsts[k];
    }
    for (word rank = 0, start = 0; rank < ranks; rank++) {
        const word length = counts[rank];
        counts[rank] = start;
        start += length;
    }
    for (word k = 0; k < found; k++) {
        moved[k] = counts[moved[k]]++;
        ids[moved[k]] = given[firsts[moved[k]] = first_seen[k]];
    }
    for (word rank = ranks - 1; rank > 0; rank--) counts[rank] -= counts[rank - 1];
    for (word i = 0; i < count; i++)
        if (places[i] >= 0) places[i] = moved[places[i]];
    return 0;
}
