/* Draws classes by Zipf's law until `count` of them are distinct, as ops/sampling.py does. One
 * work-group makes a round of draws at a time. `seen` begins as zeros. */
INLINE word KERNEL_draw(long key, word number, long span_bits) {
#ifdef NO_FLOAT64
    /* expm1 by its series, of a 1024th of the argument, which is then doubled ten times. */
    const dfloat one = df_from_float(1);
    const dfloat x = df_multiply(df_uniform_at(key, number), df_load(span_bits)) * 0x1p-10f;
    dfloat sum = df_from_float(0);
    for (int n = 9; n; n--) sum = df_multiply(df_divide(x, df_from_float(n)), df_add(one, sum));
    for (int n = 10; n; n--) sum = df_multiply(sum, df_add(df_from_float(2), sum));
    return df_to_long(sum);
#else
    return expm1(uniform_double(key, number) * as_double(span_bits));
#endif
}

INLINE void KERNEL(Words args, __global const long *key, __global uchar *seen,
                   __global long *drawn, __local long *shared) {
    const word count = args[0], classes = args[1];
    const int me = get_local_id(0), group = get_local_size(0);
    __local long *are_new = shared + group;
    for (word number = me, found = 0; found < count; number += group) {
        const word mine = min(KERNEL_draw(*key, number, args[2]), classes - 1);
        int is_new = !seen[mine];
        shared[me] = mine;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        for (int other = 0; other < me; other++) is_new &= shared[other] != mine;
        are_new[me] = is_new;
        if (is_new) seen[mine] = 1;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        word place = 0;
        for (int other = 0; other < group; other++) {
            if (other == me) place = found;
            found += are_new[other];
        }
        if (is_new && place < count) drawn[place] = mine;
        if (is_new && place == count - 1) drawn[count] = number + 1;
    }
}

