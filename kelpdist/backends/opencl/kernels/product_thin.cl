/* For integers, and for a C too narrow for a tile, as in a depthwise convolution. A line is one row
 * of all planes. */
INLINE void KERNEL(Words args, __global const T *a, __global const T *b, __global T *c) {
    const Product p = *(__global const Product *)args;
    const Share share = my_share(p.parts * p.m, p.planes * p.n);
    EACH_LINE(share) EACH_BUNCH(share) {
        word part = line;
        const word i = next_digit(&part, p.m), end = end_of_part(&p, part);
        const Place row = a_row(&p, FORM, i);
        Offsets at[LANES];
        T sums[LANES], totals[LANES];
        for (word l = 0; l < lanes; l++) {
            word plane = column + l;
            const word j = next_digit(&plane, p.n);
            at[l] = plane_offsets(args, plane);
            at[l].b += j * p.b_across, at[l].c += j;
            sums[l] = totals[l] = 0;
        }
        for (word k = part * SPAN; k < end; k++) {
            const Place place = a_column(&p, FORM, k);
            const bool real = is_real(&p, FORM, row, place);
            const word in_a = row.at + place.at, in_b = b_row(&p, FORM, k);
            for (word l = 0; l < lanes; l++)
                sums[l] = ADD_PRODUCT(real ? a[at[l].a + in_a] : (T)0, b[at[l].b + in_b], sums[l]);
            if ((k + 1) % SPAN == 0 || k + 1 == end)
                for (word l = 0; l < lanes; l++) totals[l] += sums[l], sums[l] = 0;
        }
        for (word l = 0; l < lanes; l++) c[part * p.c_size + at[l].c + i * p.c_down] = totals[l];
    }
}
