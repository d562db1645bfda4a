/* By repeated squaring, which is exact up to the same wrap-around as a product. */
INLINE int64_t integer_pow(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    int64_t result = 1;
    for (uint64_t bits = exponent; bits; bits >>= 1, base *= base)
        if (bits & 1) result *= base;
    return result;
}
