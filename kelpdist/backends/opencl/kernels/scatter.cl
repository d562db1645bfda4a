/* table[o, indices[o, i], :] takes in rows[o, i, :] by COMBINE, in a table of [outer, length, inner]
 * that begins as START. The `pitch` is that of gather.cl.
 *
 * The table's rows are assigned cyclically to `shards` owners, a power of two. Each goes through
 * all indices and takes its own, so there is no atomic, and the order of every sum is numpy's.
 * Adding 0 turns -0 into 0, so that it does not matter which of two zeros came first. */
INLINE void KERNEL(Words args, __global const T *rows, __global const long *indices,
                   __global T *table) {
    const word outer = args[0], length = args[1], inner = args[2], count = args[3], pitch = args[4];
    const word shards = args[5];
    const Share share = my_share(outer * shards, inner);
    EACH_LINE(share) {
        word o = line;
        const word shard = next_digit(&o, shards);
        for (word index = shard; index < length; index += shards)
            EACH_COLUMN(share) table[(o * length + index) * inner + column] = START;
        for (word i = 0; i < count; i++) {
            const word index = indices[o * pitch + i];
            if ((index & (shards - 1)) != shard) continue;
            __global T *target = table + (o * length + index) * inner;
            __global const T *row = rows + (o * count + i) * inner;
            EACH_COLUMN(share) target[column] = COMBINE(target[column], row[column]) + 0;
        }
    }
}
