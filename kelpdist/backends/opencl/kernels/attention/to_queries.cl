/* The gradient of the queries, and of a bias that has a row for each. The weights are computed
 * again. It also leaves `means` for to_keys.cl: the weights' gradients, averaged by the weights. */
INLINE void KERNEL(Words args, OPERANDS, __local T *shared) {
    const Attention a = *(__global const Attention *)args;
    const int tiles = (a.queries + TILE - 1) / TILE;
    word row = get_group_id(0);
    const int feature = next_digit(&row, a.panels) * FEATURES;
    const int first = (tiles - 1 - next_digit(&row, tiles)) * TILE;
    const word head = next_digit(&row, a.heads), key_head = quotient(head * a.key_heads, a.heads);
    const KERNEL_Matrix q = MATRIX_OF(query, head, a.queries, a.width);
    const KERNEL_Matrix g = MATRIX_OF(d_output, head, a.queries, a.value_width);
    const KERNEL_Matrix k = MATRIX_OF(key, key_head, a.keys, a.width);
    const KERNEL_Matrix v = MATRIX_OF(value, key_head, a.keys, a.value_width);
    const int reach = KERNEL_reach(args, NAMES, &a, row);
#ifdef d_bias_AT
    const int end = k.rows; /* It needs zeros where the keys are hidden. */
#else
    const int end = min(k.rows, min(first + TILE, q.rows) + reach);
#endif

    T sums[4 * QUADS][4] = {{0}}, mean[4] = {0}, top[4], share[4];
    EACH(r) {
        const int i = min(OWN(first, r), q.rows - 1);
        top[r] = AT(tops, head, i, 0), share[r] = AT(shares, head, i, 0);
        for (int f = MY_ACROSS; f < g.width; f += SIDE)
            mean[r] = MULTIPLY_ADD(AT(output, head, i, f), AT(d_output, head, i, f), mean[r]);
    }
    KERNEL_join(mean, true, shared);
    EACH(r) if (!feature && !MY_ACROSS && OWN(first, r) < q.rows)
        AT(means, head, OWN(first, r), 0) = mean[r];

    for (int other = 0; other < end; other += TILE) {
        T dots[4][4], slopes[4][4];
        KERNEL_dots(dots, &q, first, &k, other, shared);
        KERNEL_dots(slopes, &g, first, &v, other, shared);
        const uint draws = KERNEL_draws(args, NAMES, &a, row, head, first, other, false);
        EACH(c) EACH(r) {
            const int i = OWN(first, r), j = OTHER(other, c);
            const T logit = KERNEL_logit(args, NAMES, &a, row, head, reach, i, j, dots[c][r]);
            const T kept = KERNEL_dropout(args, NAMES, draws, c, r);
            slopes[c][r] = (slopes[c][r] * kept - mean[r]) * (exp(logit - top[r]) * share[r]);
#ifdef d_bias_AT
            if (!feature && i < q.rows && j < k.rows) AT(d_bias, head, i, j) = slopes[c][r];
#endif
        }
        KERNEL_accumulate(sums, slopes, &k, other, feature, shared);
    }
    const T scale = KERNEL_scale(&a), scales[4] = {scale, scale, scale, scale};
    KERNEL_store(&AT(d_query, head, 0, 0), STRIDE(d_query, 2), q.rows, q.width, first, feature,
                 sums, scales);
}

