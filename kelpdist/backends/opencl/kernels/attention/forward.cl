/* Attention's output, with a softmax that is updated for each tile of keys. */
INLINE void KERNEL(Words args, OPERANDS, __local T *shared) {
    const Attention a = *(__global const Attention *)args;
    const int tiles = (a.queries + TILE - 1) / TILE;
    word row = get_group_id(0);
    const int feature = next_digit(&row, a.panels) * FEATURES;
    /* A head's last tile comes first: under a causal mask it is the longest. */
    const int first = (tiles - 1 - next_digit(&row, tiles)) * TILE;
    const word head = next_digit(&row, a.heads), key_head = quotient(head * a.key_heads, a.heads);
    const KERNEL_Matrix q = MATRIX_OF(query, head, a.queries, a.width);
    KERNEL_Matrix k = MATRIX_OF(key, key_head, a.keys, a.width);
    KERNEL_Matrix v = MATRIX_OF(value, key_head, a.keys, a.value_width);
#ifdef past_key_AT
    k.past = v.past = a.past_keys;
    k.past_at = &AT(past_key, key_head, 0, 0), v.past_at = &AT(past_value, key_head, 0, 0);
    k.past_down = STRIDE(past_key, 2), k.past_across = STRIDE(past_key, 3);
    v.past_down = STRIDE(past_value, 2), v.past_across = STRIDE(past_value, 3);
#endif
    const int reach = KERNEL_reach(args, NAMES, &a, row);
    const int end = min(k.rows, min(first + TILE, q.rows) + reach);

    /* With a finite top, a query that sees no key has a total of 0. */
    T sums[4 * QUADS][4] = {{0}}, totals[4] = {0}, top[4];
    EACH(r) top[r] = -HIGHEST;
    for (int other = 0; other < end; other += TILE) {
        T weights[4][4], higher[4];
        KERNEL_dots(weights, &q, first, &k, other, shared);
        EACH(r) higher[r] = top[r];
        EACH(c) EACH(r) {
            const int i = OWN(first, r), j = OTHER(other, c);
            weights[c][r] = KERNEL_logit(args, NAMES, &a, row, head, reach, i, j, weights[c][r]);
            higher[r] = fmax(higher[r], weights[c][r]);
        }
        KERNEL_join(higher, false, shared);
        EACH(r) {
            const T decay = exp(top[r] - higher[r]);
            top[r] = higher[r], totals[r] *= decay;
            UNROLLED for (int n = 0; n < 4 * QUADS; n++) sums[n][r] *= decay;
        }
        const uint draws = KERNEL_draws(args, NAMES, &a, row, head, first, other, false);
        EACH(c) EACH(r) {
            totals[r] += weights[c][r] = exp(weights[c][r] - top[r]);
            weights[c][r] *= KERNEL_dropout(args, NAMES, draws, c, r);
        }
        KERNEL_accumulate(sums, weights, &v, other, feature, shared);
    }
    KERNEL_join(totals, true, shared);
    EACH(r) {
        totals[r] = totals[r] == 0 ? 0 : 1 / totals[r];
        if (feature || MY_ACROSS || OWN(first, r) >= q.rows) continue;
        AT(tops, head, OWN(first, r), 0) = top[r];
        AT(shares, head, OWN(first, r), 0) = totals[r];
    }
    KERNEL_store(&AT(output, head, 0, 0), STRIDE(output, 2), q.rows, v.width, first, feature, sums,
                 totals);
}

