/* Fused attention for GPUs, after FlashAttention-2 (Dao 2023): what its three kernels share.
 *
 * A work-group of SIDE x SIDE items owns TILE queries or keys, and meets the others TILE at a time.
 * An item has four of its own against four of the others, which are SIDE apart. The group adds up
 * QUADS x TILE features of its result; further groups take those of a wider head. So each result
 * has one owner, and no sum needs an atomic. attention.py defines NAME_AT for each operand. */
#define TILE (4 * SIDE)
#define DEPTH (TILE < 16 ? TILE : 16)
/* The spare elements keep a column of a tile from lying in one bank. */
#define PITCH (TILE + 4)
#define FEATURES (QUADS * TILE)
#define MY_DOWN ((int)get_local_id(0) / SIDE)
#define MY_ACROSS ((int)get_local_id(0) % SIDE)
#define OWN(first, r) ((first) + 4 * MY_DOWN + (r))
#define OTHER(first, c) ((first) + (c) * SIDE + MY_ACROSS)
#define EACH(k) UNROLLED for (int k = 0; k < 4; k++)

#ifndef ATTENTION_TILES
#define ATTENTION_TILES
typedef struct {
    word queries, keys, heads, key_heads, width, value_width, past_keys, panels, scale_bits;
} Attention;
#endif

/* Each operand has four strides: for the row of the batch, the head, and down and across. */
#define STRIDE(name, axis) args[sizeof(Attention) / sizeof(word) + 4 * name##_AT + axis]
#define AT(name, head, i, j)                                                        \
    name[row * STRIDE(name, 0) + (head) * STRIDE(name, 1) + (i) * STRIDE(name, 2) + \
         (j) * STRIDE(name, 3)]
#define MATRIX_OF(name, head, rows, width) \
    {&AT(name, head, 0, 0), STRIDE(name, 2), STRIDE(name, 3), rows, width}
#define MASK_SHOWS(name, i, j) &&AT(name, head, i, j)

typedef struct {
    __global const T *at;
    word down, across;
    int rows, width;
    /* So many rows come first, from a cache. */
    int past;
    __global const T *past_at;
    word past_down, past_across;
} KERNEL_Matrix;

INLINE T KERNEL_element(const KERNEL_Matrix *x, int i, int f) {
    if (i >= x->rows || f >= x->width) return 0;
#ifdef past_key_AT
    if (i < x->past) return x->past_at[i * x->past_down + f * x->past_across];
#endif
    return x->at[(i - x->past) * x->down + f * x->across];
}

INLINE void KERNEL_read_four(T four[4], __local const T *at) {
    const VECTOR(T, 4) all = *(__local const VECTOR(T, 4) *)at;
    four[0] = all.x, four[1] = all.y, four[2] = all.z, four[3] = all.w;
}

INLINE void KERNEL_write_four(__local T *at, const T four[4]) {
    *(__local VECTOR(T, 4) *)at = (VECTOR(T, 4))(four[0], four[1], four[2], four[3]);
}

/* dots[c][r] = own[OWN(first_own, r), :] . other[OTHER(first_other, c), :] */
INLINE void KERNEL_dots(T dots[4][4], const KERNEL_Matrix *own, int first_own,
                        const KERNEL_Matrix *other, int first_other, __local T *shared) {
    __local T *left = shared, *right = shared + DEPTH * PITCH;
    EACH(c) EACH(r) dots[c][r] = 0;
    for (int first = 0; first < own->width; first += DEPTH) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED for (int n = 0; n < DEPTH * TILE; n += SIDE * SIDE) {
            const int e = n + get_local_id(0), f = e % DEPTH, i = e / DEPTH;
            left[f * PITCH + i] = KERNEL_element(own, first_own + i, first + f);
            right[f * PITCH + i] =
                KERNEL_element(other, first_other + i % 4 * SIDE + i / 4, first + f);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 4") for (int f = 0; f < DEPTH; f++) {
            T x[4], y[4];
            KERNEL_read_four(x, left + f * PITCH + 4 * MY_DOWN);
            KERNEL_read_four(y, right + f * PITCH + 4 * MY_ACROSS);
            EACH(c) EACH(r) dots[c][r] = MULTIPLY_ADD(x[r], y[c], dots[c][r]);
        }
    }
}

/* Adds the group's tile of weights times the others' rows, from `feature` on, to the sums. */
INLINE void KERNEL_accumulate(T sums[4 * QUADS][4], T weights[4][4], const KERNEL_Matrix *other,
                              int first_other, int feature, __local T *shared) {
    __local T *tile = shared + 2 * DEPTH * PITCH;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(c) KERNEL_write_four(tile + OTHER(0, c) * PITCH + 4 * MY_DOWN, weights[c]);
    const int count = min(other->rows - first_other, TILE);
    for (int first = 0; first < count; first += DEPTH) {
        UNROLLED for (int n = 0; n < DEPTH * FEATURES; n += SIDE * SIDE) {
            const int e = n + get_local_id(0), j = first_other + first + e / FEATURES;
            shared[e] = KERNEL_element(other, j, feature + e % FEATURES);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 4") for (int j = 0; j < DEPTH; j++) {
            T x[4], y[4];
            KERNEL_read_four(x, tile + (first + j) * PITCH + 4 * MY_DOWN);
            UNROLLED for (int q = 0; q < QUADS; q++) {
                KERNEL_read_four(y, shared + j * FEATURES + q * TILE + 4 * MY_ACROSS);
                EACH(c) EACH(r) sums[4 * q + c][r] = MULTIPLY_ADD(x[r], y[c], sums[4 * q + c][r]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

/* Replaces a number for each of the item's own by the largest, or the sum, across the group. */
INLINE void KERNEL_join(T own[4], bool is_sum, __local T *shared) {
    barrier(CLK_LOCAL_MEM_FENCE);
    KERNEL_write_four(shared + 4 * get_local_id(0), own);
    barrier(CLK_LOCAL_MEM_FENCE);
    KERNEL_read_four(own, shared + 4 * MY_DOWN * SIDE);
    for (int across = 1; across < SIDE; across++) {
        T next[4];
        KERNEL_read_four(next, shared + 4 * (MY_DOWN * SIDE + across));
        EACH(r) own[r] = is_sum ? own[r] + next[r] : fmax(own[r], next[r]);
    }
}

/* Writes the sums times the factors, to a dense matrix whose rows are `down` apart. */
INLINE void KERNEL_store(__global T *target, word down, int rows, int width, int first, int feature,
                         T sums[4 * QUADS][4], const T factors[4]) {
    EACH(r) UNROLLED for (int n = 0; n < 4 * QUADS; n++) {
        const int i = OWN(first, r), f = feature + n / 4 * TILE + 4 * MY_ACROSS + n % 4;
        if (i < rows && f < width) target[i * down + f] = sums[n][r] * factors[r];
    }
}

/* Query i sees the keys up to i plus this. */
INLINE int KERNEL_reach(Words args, OPERANDS, const Attention *a, word row) {
#ifdef offset_AT
    return clamp(AT(offset, 0, 0, 0), -a->queries, a->keys);
#else
    return a->keys;
#endif
}

INLINE T KERNEL_scale(const Attention *a) { return FROM_BITS(a->scale_bits); }

/* Of query i and key j, from their dot product. It is minus infinity if the key is hidden. */
INLINE T KERNEL_logit(Words args, OPERANDS, const Attention *a, word row, word head, int reach,
                      int i, int j, T product) {
    if (!(i < (int)a->queries && j < (int)a->keys && j <= i + reach MASKS_SHOW(i, j)))
        return -INFINITY;
#ifdef bias_AT
    const T term = AT(bias, head, i, j);
    return term == -INFINITY ? term : product * KERNEL_scale(a) + term;
#else
    return product * KERNEL_scale(a);
#endif
}

/* Which of an item's weights dropout keeps, as bits. A weight's draw is that of its place among all
 * weights of the whole batch. Rolled up, the loop is a sixteenth of the code. */
INLINE uint KERNEL_draws(Words args, OPERANDS, const Attention *a, word row, word head, int first,
                         int other, bool owns_keys) {
    uint kept = 0;
#ifdef rate_AT
    const word plane = (AT(rows, 0, 0, 0) * a->heads + head) * a->queries;
    _Pragma("unroll 1") for (int n = 0; n < 16; n++) {
        const int own = OWN(first, n % 4), theirs = OTHER(other, n / 4);
        const int i = owns_keys ? theirs : own, j = owns_keys ? own : theirs;
        kept |= (uint)(uniform_float(*random_key, (plane + i) * a->keys + j) >= (float)*rate) << n;
    }
#endif
    return kept;
}

INLINE T KERNEL_dropout(Words args, OPERANDS, uint draws, int c, int r) {
#ifdef rate_AT
    return draws >> (4 * c + r) & 1 ? 1 / (1 - *rate) : 0;
#else
    return 1;
#endif
}

