/* For processors: reduces [outer, length, inner] over its middle axis, with running totals side by
 * side, which the compiler keeps in vectors. A long axis is cut into `parts` segments, whose totals
 * a second launch reduces. A work-item takes `lanes` segments. */
#ifndef REDUCE_IN_LOOPS
#define REDUCE_IN_LOOPS
typedef struct {
    word outer, length, inner, parts, segment, lanes;
} Reduction;
#endif

INLINE void KERNEL_store(const Reduction r, __global TOTAL *totals, __global T *result, word at,
                         TOTAL total) {
    if (r.parts > 1) totals[at] = total;
    else result[at] = NARROW(total);
}
INLINE void KERNEL(Words args, __global const OPERAND *x, __global TOTAL *totals,
                   __global T *result) {
    const Reduction r = *(__global const Reduction *)args;
    word item = get_global_id(0);
    const word column = next_digit(&item, (r.inner + LANES - 1) / LANES) * LANES;
    const Share share = {item * r.lanes, min((item + 1) * r.lanes, r.outer * r.parts)};
    EACH_LINE(share) {
        word o = line;
        const word first = next_digit(&o, r.parts) * r.segment;
        const word count = min(r.segment, r.length - first);
        __global const OPERAND *values = x + (o * r.length + first) * r.inner + column;
        /* A single long column is read as rows of LANES elements, and a rest. */
        const word pitch = r.inner > 1 ? r.inner : LANES;
        const word rows = r.inner > 1 ? count : count / LANES;
        const word lanes = r.inner > 1 ? min(r.inner - column, (word)LANES) : rows ? LANES : 0;
        TOTAL running[LANES];
        EACH_LANE running[l] = START;
        for (word i = 0; i < rows; i++)
            EACH_LANE running[l] = COMBINE(running[l], WIDEN(values[i * pitch + l]));
        if (r.inner > 1) {
            EACH_LANE KERNEL_store(r, totals, result, line * r.inner + column + l, running[l]);
            continue;
        }
        TOTAL total = START;
        for (word l = 0; l < lanes; l++) total = COMBINE(total, running[l]);
        for (word i = rows * LANES; i < count; i++) total = COMBINE(total, WIDEN(values[i]));
        KERNEL_store(r, totals, result, line, total);
    }
}
