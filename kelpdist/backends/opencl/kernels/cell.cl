/* A small product C = A B, and a map that reads C as GATES windows of `units` columns. A work-item
 * has one row and one unit, and so all the sums that its element of the map needs. They are added
 * in the order of product.h. cells.py fills in the capitals. */
INLINE void KERNEL(Words args, __global const float *a, __global const float *b, __global float *c,
                   OPERANDS, __local float *shared) {
    /* The spare elements keep a column of a slab from lying in one bank. */
    enum { ITEMS = SIDE * SIDE, A_PITCH = SLAB + 1, B_PITCH = SIDE + 1 };
    const int rows = args[0], units = args[1], me = get_local_id(0);
    const word a_down = args[3], a_across = args[4], b_down = args[5], b_across = args[6];
    Words strides = args + 8;
    word group = get_group_id(0);
    const int left = next_digit(&group, (units + SIDE - 1) / SIDE) * SIDE, top = group * SIDE;
    __local float *a_slab = shared, *b_slab = shared + SIDE * A_PITCH;

    const Product product = {.leaf = 1};
    const Sum all = {0, args[2], 1};
    float sums[GATES], earlier[STACK][GATES];
    for (int first = 0; first < all.end;) {
        const Chain chain = chain_at(&product, all, first);
        UNROLLED for (int g = 0; g < GATES; g++) sums[g] = 0;
        for (int count; count = min(chain.end - first, SLAB), count; first += count) {
            barrier(CLK_LOCAL_MEM_FENCE);
            /* What lies outside is never used, so any element will do for it. */
            ROLLED for (int start = 0; start < count; start += ITEMS)
                UNROLLED for (int n = 0; n < SIDE; n++) {
                    const int i = min(top + n, rows - 1), at = min(start + me, count - 1);
                    a_slab[n * A_PITCH + start + me] = a[i * a_down + (first + at) * a_across];
                    const int k = start + (b_down == 1 ? me : n * SIDE + me / SIDE);
                    const int j = b_down == 1 ? n : me % SIDE;
                    __global const float *weight = b + (first + min(k, count - 1)) * b_down +
                                                   min(left + j, units - 1) * b_across;
                    UNROLLED for (int g = 0; g < GATES; g++)
                        b_slab[(g * SLAB + k) * B_PITCH + j] = weight[g * units * b_across];
                }
            barrier(CLK_LOCAL_MEM_FENCE);
            _Pragma("unroll 8") for (int k = 0; k < count; k++)
                UNROLLED for (int g = 0; g < GATES; g++)
                    sums[g] = MULTIPLY_ADD(a_slab[me / SIDE * A_PITCH + k],
                                           b_slab[(g * SLAB + k) * B_PITCH + me % SIDE], sums[g]);
        }
        UNROLLED for (int g = 0; g < GATES; g++) {
            for (int n = 1; n <= chain.merges; n++) sums[g] += earlier[chain.height - n][g];
            earlier[chain.height - chain.merges][g] = sums[g];
        }
    }

    const int row = top + me / SIDE, unit = left + me % SIDE;
    if (row >= rows || unit >= units) return;
    UNROLLED for (int g = 0; g < GATES; g++) c[row * args[7] + g * units + unit] = sums[g];
    PER_ELEMENT
}

