/* A matrix of T with any strides. */
typedef struct {
    T *at;
    word down, across;
} Matrix;

INLINE Matrix from(Matrix x, word row, word column) {
    return (Matrix){x.at + row * x.down + column * x.across, x.down, x.across};
}

INLINE Matrix transposed(Matrix x) { return (Matrix){x.at, x.across, x.down}; }
