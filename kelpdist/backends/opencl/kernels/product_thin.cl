/* For integers, and for a C too narrow for a tile, as in a depthwise convolution. A line is one row
 * of all planes. */
INLINE void KERNEL(Words args, __global const T *a, __global const T *b, __global T *c) {
    const Grid grid = *(__global const Grid *)args;
    const Share share = my_share(grid.tiles_down, grid.tiles_across);
    EACH_LINE(share) EACH_BUNCH(share) {
        word rest = line;
        const int i = next_digit(&rest, grid.height), number = rest & ((1 << grid.levels) - 1);
        const Product p = product_of(args, FORM == PHASES ? rest >> grid.levels : 0);
        if (i >= p.m) continue;
        const Sum part = part_of(&p, grid.levels, number);
        const Place row = a_row(&p, FORM, i);
        Offsets at[LANES];
        T sums[LANES], stack[STACK][LANES];
        for (word l = 0; l < lanes; l++) {
            word plane = column + l;
            const word j = next_digit(&plane, p.n);
            at[l] = plane_offsets(args, plane);
            at[l].b += j * p.b_across, at[l].c += j;
            sums[l] = 0;
        }
        for (int k = part.first; k < part.end;) {
            const Chain chain = chain_at(&p, part, k);
            for (; k < chain.end; k++) {
                const Place place = a_column(&p, FORM, k);
                const bool real = is_real(&p, FORM, row, place);
                const word in_a = row.at + place.at, in_b = b_row(&p, FORM, k);
                for (word l = 0; l < lanes; l++)
                    sums[l] =
                        ADD_PRODUCT(real ? a[at[l].a + in_a] : (T)0, b[at[l].b + in_b], sums[l]);
            }
            const int height = chain.height - chain.merges;
            for (int level = chain.height - 1; level >= height; level--)
                for (word l = 0; l < lanes; l++) sums[l] += stack[level][l];
            if (k < part.end)
                for (word l = 0; l < lanes; l++) stack[height][l] = sums[l], sums[l] = 0;
        }
        const word start = number * grid.c_size + c_row(&p, FORM, i);
        for (word l = 0; l < lanes; l++) c[start + at[l].c] = sums[l];
    }
}
