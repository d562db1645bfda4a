/* table[o, indices[i], :] += rows[o, i, :], for a table of [outer, length, inner].
 *
 * The table's rows are assigned cyclically to `shards` owners, a power of two. Each goes through
 * all indices and adds its own, so there is no atomic, and the order of every sum is numpy's. */
INLINE void KERNEL(Words args, __global const T *rows, __global const long *indices,
                   __global T *table) {
    const word outer = args[0], length = args[1], inner = args[2], count = args[3];
    const word shards = args[4];
    const Share share = my_share(outer * shards, inner);
    EACH_LINE(share) {
        word o = line;
        const word shard = next_digit(&o, shards);
        for (word i = 0; i < count; i++) {
            const word index = indices[i];
            if ((index & (shards - 1)) != shard) continue;
            __global T *target = table + (o * length + index) * inner;
            EACH_COLUMN(share) target[column] += rows[(o * count + i) * inner + column];
        }
    }
}
