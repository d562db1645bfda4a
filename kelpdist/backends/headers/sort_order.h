/* Whether the value a at position i is sorted before b at j. NaN is the largest value, and equal
 * values keep their order, so no two elements tie. */
#define IS_ABOVE(a, b) (((a) > (b)) | (((a) != (a)) & ((b) == (b))))
#define PRECEDES(a, i, b, j, descending)                \
    (((descending) ? IS_ABOVE(a, b) : IS_ABOVE(b, a)) | \
     (!((descending) ? IS_ABOVE(b, a) : IS_ABOVE(a, b)) & ((i) < (j))))
