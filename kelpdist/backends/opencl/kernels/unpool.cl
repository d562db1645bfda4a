/* The gradient of pooling. Each pixel collects its share from the windows that cover it, so no two
 * work-items write to one place. With MAXIMA, a window's first maximum or first NaN gets it all. */
INLINE void KERNEL(Words args, __global const T *images, __global const T *pooled,
                   __global T *gradient) {
    const Pooling p = *(__global const Pooling *)args;
    const Share share = my_share(p.count * p.height * p.width, p.channels);
    EACH_LINE(share) {
        word image = line;
        const word x = next_digit(&image, p.width) + p.before[1];
        const word y = next_digit(&image, p.height) + p.before[0];
        const word own = line * p.channels;
        const word top = quotient(max(y - p.window[0] + p.strides[0], (word)0), p.strides[0]);
        const word left = quotient(max(x - p.window[1] + p.strides[1], (word)0), p.strides[1]);
        EACH_BUNCH(share) {
            T total[LANES];
            EACH_LANE total[l] = 0;
            for (word down = top; down < p.rows && down * p.strides[0] <= y; down++)
                for (word across = left; across < p.columns && across * p.strides[1] <= x; across++) {
                    const Window w = window_at(p, down, across);
                    const word from = ((image * p.rows + down) * p.columns + across) * p.channels;
#if MAXIMA
                    T part[LANES];
                    EACH_LANE part[l] = pooled[from + column + l];
                    EACH_PIXEL(p, image, w) if (at != own) EACH_LANE {
                        const T mine = images[own + column + l], other = images[at + column + l];
                        const bool loses = !(other <= mine) & (mine == mine);
                        const bool ties = (other == mine) | (other != other);
                        part[l] = loses | (ties & (at < own)) ? 0 : part[l];
                    }
                    EACH_LANE total[l] += part[l];
#else
                    EACH_LANE total[l] += pooled[from + column + l] / pixels_in(w);
#endif
                }
            EACH_LANE gradient[own + column + l] = total[l];
        }
    }
}
