/* The gradients of the keys and values, over all heads that share them; and of a bias that has one
 * row for all queries. */
INLINE void KERNEL(Words args, OPERANDS, __local T *shared) {
    const Attention a = *(__global const Attention *)args;
    word row = get_group_id(0);
    const int feature = next_digit(&row, a.panels) * FEATURES;
    const int first = next_digit(&row, (a.keys + TILE - 1) / TILE) * TILE;
    const word key_head = next_digit(&row, a.key_heads), group = quotient(a.heads, a.key_heads);
    const KERNEL_Matrix k = MATRIX_OF(key, key_head, a.keys, a.width);
    const KERNEL_Matrix v = MATRIX_OF(value, key_head, a.keys, a.value_width);
    const int reach = KERNEL_reach(args, NAMES, &a, row);

    T of_keys[4 * QUADS][4] = {{0}}, of_values[4 * QUADS][4] = {{0}};
    for (word head = key_head * group; head < (key_head + 1) * group; head++) {
        const KERNEL_Matrix q = MATRIX_OF(query, head, a.queries, a.width);
        const KERNEL_Matrix g = MATRIX_OF(d_output, head, a.queries, a.value_width);
        T of_bias[4] = {0};
        for (int other = max(first - reach, 0) / TILE * TILE; other < q.rows; other += TILE) {
            T weights[4][4], slopes[4][4];
            KERNEL_dots(weights, &k, first, &q, other, shared);
            KERNEL_dots(slopes, &v, first, &g, other, shared);
            const uint draws = KERNEL_draws(args, NAMES, &a, row, head, first, other, true);
            EACH(c) {
                const int i = OTHER(other, c), real = min(i, q.rows - 1);
                const T top = AT(tops, head, real, 0), share = AT(shares, head, real, 0);
                const T mean = AT(means, head, real, 0);
                EACH(r) {
                    const int j = OWN(first, r);
                    const T logit =
                        KERNEL_logit(args, NAMES, &a, row, head, reach, i, j, weights[c][r]);
                    const T kept = KERNEL_dropout(args, NAMES, draws, c, r);
                    const T weight = exp(logit - top) * share;
                    of_bias[r] += slopes[c][r] = (slopes[c][r] * kept - mean) * weight;
                    weights[c][r] = weight * kept;
                }
            }
            KERNEL_accumulate(of_values, weights, &g, other, feature, shared);
            KERNEL_accumulate(of_keys, slopes, &q, other, feature, shared);
        }
#ifdef d_bias_AT
        KERNEL_join(of_bias, true, shared);
        EACH(r) if (!feature && !MY_ACROSS && OWN(first, r) < k.rows)
            AT(d_bias, head, 0, OWN(first, r)) = of_bias[r];
#endif
    }
    const T scale = KERNEL_scale(&a), scales[4] = {scale, scale, scale, scale};
    const T ones[4] = {1, 1, 1, 1};
    KERNEL_store(&AT(d_key, key_head, 0, 0), STRIDE(d_key, 2), k.rows, k.width, first, feature,
                 of_keys, scales);
    KERNEL_store(&AT(d_value, key_head, 0, 0), STRIDE(d_value, 2), v.rows, v.width, first, feature,
                 of_values, ones);
}

