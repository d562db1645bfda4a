/* Both kernels reduce [outer, length, inner] over its middle axis, from START, by COMBINE, in the
 * type TOTAL. A long axis is cut into `parts` segments, whose totals a second launch reduces. */
#ifndef REDUCE_H
#define REDUCE_H
typedef struct {
    word outer, length, inner, parts, segment, lanes;
} Reduction;
#endif

INLINE void KERNEL_store(const Reduction r, __global TOTAL *totals, __global T *result, word at,
                         TOTAL total) {
    if (r.parts > 1) totals[at] = total;
    else result[at] = NARROW(total);
}
