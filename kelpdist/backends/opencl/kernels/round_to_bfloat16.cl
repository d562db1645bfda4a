/* Rounds float32 to the nearest even bfloat16. A subnormal becomes zero, and a NaN stays one. */
INLINE void KERNEL(Words args, __global const uint *from, __global uint *to) {
    const Share share = my_share(1, args[0]);
    EACH_LINE(share) EACH_COLUMN(share) {
        const uint bits = from[column], kept = bits & 0x7f800000 ? 0xffff0000 : 0x80000000;
        const uint nearest = (bits + 0x7fff + (bits >> 16 & 1)) & kept;
        to[column] = (bits & 0x7fffffff) > 0x7f800000 ? bits : nearest;
    }
}
