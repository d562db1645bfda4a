/* What a transform of a tile works on. It takes one cache line of channels at a time, with a lane
 * for each, so it needs no shuffles. The method defines SIZE, the side of a tile. */
enum { LINE = 64 / sizeof(T), LINE_VECTORS = LINE / LANES };

#define EACH_VECTOR ROLLED for (int v = 0; v < LINE; v += LANES)

/* A convolution multiplies the source's PIXELS with two FACTORS: the weights and the target. */
enum { PIXELS, FACTORS };

/* The channels of each pixel. Those beyond the image or the extent are spare ones: zeros where they
 * are read. A tile of a convolution along one axis is `flat`, and has only a first row. */
typedef struct {
    T *at[SIZE][SIZE];
    int kind, flat, height, width;
    int first_row, end_row, end_column; /* Beyond these, all are spare. */
    word ahead;                         /* From a pixel to that of the next tile. */
} Patch;

INLINE vector read_pixel(const T *at, word ahead) {
    __builtin_prefetch(at + ahead);
    return rounded_at(at);
}

INLINE void write_pixel(T *at, word ahead, vector x) {
    __builtin_prefetch(at + ahead);
    VECTOR_AT(at) = x;
}

/* A line of channels at each point. The next line is the one that will be wanted next. */
typedef struct {
    T *at;
    word step;
} Spectrum;

INLINE T *next_point(Spectrum *s) {
    T *at = s->at;
    __builtin_prefetch(at + LINE);
    s->at += s->step;
    return at;
}

INLINE void put(Spectrum *s, vector x) { VECTOR_AT(next_point(s)) = x; }
INLINE vector take(Spectrum *s) { return VECTOR_AT(next_point(s)); }

INLINE vector scaled_add(T factor, vector x, vector y) { return multiply_add(splat(factor), x, y); }
