/* A key has an id above its lowest `bits`, and the id's position in those. Padding counts as the id
 * `limit`. Each `list` of ids after the first has its own range of `limit` numbers. */
INLINE void KERNEL(Words args, __global const long *ids, __global long *keys) {
    const word bits = args[1], limit = args[2], list = args[3];
    EACH_KEY(args[0])
        keys[at] = (ids[at] < 0 ? limit : quotient(at, list) * limit + ids[at]) << bits | at;
}

