/* Each window's mean; or with MAXIMA, what `values` holds at its first maximum or first NaN. */
INLINE void KERNEL(Words args, __global const T *images, __global const T *values,
                   __global T *pooled) {
    const Pooling p = *(__global const Pooling *)args;
    const Share share = my_share(p.count * p.rows * p.columns, p.channels);
    EACH_LINE(share) {
        word image = line;
        const word across = next_digit(&image, p.columns), down = next_digit(&image, p.rows);
        const Window w = window_at(p, down, across);
        EACH_BUNCH(share) {
            __global T *result = pooled + line * p.channels + column;
#if MAXIMA
            const word corner = ((image * p.height + w.top) * p.width + w.left) * p.channels;
            T best[LANES], chosen[LANES];
            EACH_LANE best[l] = images[corner + column + l], chosen[l] = values[corner + column + l];
            EACH_PIXEL(p, image, w) EACH_LANE {
                const T pixel = images[at + column + l], value = values[at + column + l];
                const bool wins = !(pixel <= best[l]) & (best[l] == best[l]);
                best[l] = wins ? pixel : best[l];
                chosen[l] = wins ? value : chosen[l];
            }
            EACH_LANE result[l] = chosen[l];
#else
            TOTAL total[LANES];
            EACH_LANE total[l] = START;
            EACH_PIXEL(p, image, w)
                EACH_LANE total[l] = COMBINE(total[l], WIDEN(images[at + column + l]));
            EACH_LANE result[l] = NARROW(total[l]) / pixels_in(w);
#endif
        }
    }
}
