/* A window that covers only zeros must give exactly zero, and not the rounding noise of its tile's
 * transform, or a ReLU would let its gradient through. */

INLINE int is_nonzero(const T *pixel, word channels) {
    /* Subnormal numbers count as zero, so only the exponents matter. */
    const uint64_t exponents = sizeof(T) == 4 ? 0x7f8000007f800000 : 0x7ff0000000000000;
    EACH_LINE(channel, 0, channels)
        ROLLED for (int at = 0; at < LINE; at += 32 / sizeof(T)) {
            typedef uint64_t Bits __attribute__((aligned(sizeof(T)), may_alias));
            const Bits *bits = (const Bits *)(pixel + channel + at);
            if ((bits[0] | bits[1] | bits[2] | bits[3]) & exponents) return 1;
        }
    return 0;
}

/* Looks at just enough pixels that each window has one of them. */
static int may_have_zero_window(const Patch *source, const TransformJob *t) {
    const Axis *down = t->axes, *across = t->axes + 1;
    for (const Axis *a = down; a <= across; a++) /* Some windows may lie in the padding. */
        if (a->before >= a->window || a->lengths[TARGET] > a->before + a->lengths[SOURCE]) return 1;
    for (word top = 0; top < down->step; top += down->window)
        for (word left = 0; left < across->step; left += across->window) {
            const word i = SMALLER(top + down->window, source->end_row) - 1;
            const word j = SMALLER(left + across->window, source->end_column) - 1;
            if (!is_nonzero(source->at[i][j], stored_channels(t, SOURCE))) return 1;
        }
    return 0;
}

/* Clears by x - x, so that what is not finite becomes NaN, as in a product with zero. */
static void clear_zero_windows(const Patch *target, const TransformJob *t, word tile, word first,
                               word end) {
    unsigned nonzero[SIZE] = {0}; /* For each row, a bit for each pixel. */
    Patch source;
    for (word tap = 0; tap < taps_of(t, SOURCE); tap++) {
        find_patch(&source, t, SOURCE, tile, tap, t->zeros);
        for (int i = source.first_row; i < source.end_row; i++)
            for (int j = 0; j < source.end_column; j++)
                nonzero[i] |= is_nonzero(source.at[i][j], stored_channels(t, SOURCE)) << j;
    }
    for (int i = 0; i < target->end_row; i++) {
        unsigned rows = 0, seen = 0;
        ROLLED for (int k = i; k < i + t->axes[0].window; k++) rows |= nonzero[k % SIZE];
        ROLLED for (int k = 0; k < t->axes[1].window; k++) seen |= rows >> k;
        for (unsigned zero = ~seen & ((1u << target->end_column) - 1); zero; zero &= zero - 1) {
            T *pixel = target->at[i][__builtin_ctz(zero)];
            EACH_LINE(channel, first, end) EACH_VECTOR
                VECTOR_AT(pixel + channel + v) -= VECTOR_AT(pixel + channel + v);
        }
    }
}
