/* Fused attention, after FlashAttention (Dao et al. 2022): what both of its passes share.
 *
 * The logits exist one tile at a time. In a tile, each key has a row and each query a lane, so no
 * sum runs along a vector, and the vector width changes no bit. A panel of queries is packed once,
 * and then meets one block of keys after another. Blocks start at multiples of their length, and
 * a hidden key adds an exact 0. So a query's result depends only on the keys that it sees. */
#include "simd.h"
#include "transpose.h"
#include "attention/matrices.h"

/* The queries of a tile and of a panel, and the keys of a block. */
enum { TILE = 32, PANEL = 128, BLOCK = 64 };
/* Fewer multiplications than this are not worth a thread's while. */
enum { SMALLEST_TASK = 1 << 15 };

#define ALIGNED __attribute__((aligned(64)))
#define LOWEST (sizeof(T) == 4 ? -__FLT_MAX__ : -__DBL_MAX__)

/* A matrix for each row of the batch and each head. One that is left out has no address. */
typedef struct {
    void *at;
    word row, head, down, across;
} Operand;

/* The kernels' arguments. `tops` and `shares` hold each query's largest logit, and the weight that
 * this gets. In the forward pass, the first `past_keys` of the `keys` lie apart from the rest. */
typedef struct {
    ThreadPool pool;
    T *scratch;
    word scratch_a_thread, rows, queries, keys, heads, key_heads, width, value_width, past_keys;
    double scale;
    Operand query, key, value, past_key, past_value, bias, offset, rate, random_key, row_numbers;
    Operand output, tops, shares;
    Operand d_output, d_bias, d_query, d_key, d_value;
    word masks;
    Operand mask[];
} Attention;

typedef struct {
    word row, head, first_query, queries, first_key, keys;
} Tile;

#define ELEMENT(type, x, tile) \
    ((type *)(x).at + (tile)->row * (x).row + (tile)->head * (x).head + \
     (tile)->first_query * (x).down + (tile)->first_key * (x).across)

INLINE Matrix matrix_of(const Operand *x, word row, word head, word first) {
    T *at = (T *)x->at + row * x->row + head * x->head + first * x->down;
    return (Matrix){at, x->down, x->across};
}

INLINE Matrix for_queries(const Operand *x, const Tile *tile) {
    return matrix_of(x, tile->row, tile->head, tile->first_query);
}

INLINE Matrix for_keys(const Attention *a, const Operand *x, const Tile *tile) {
    return matrix_of(x, tile->row, tile->head / (a->heads / a->key_heads), tile->first_key);
}

INLINE Matrix for_pairs(const Operand *x, const Tile *tile) {
    return from(for_queries(x, tile), 0, tile->first_key);
}

/* The tile of a panel's queries from `first` on, and of the block of keys from `first_key` on. */
INLINE Tile tile_of(const Tile *panel, word first, word first_key) {
    const word keys = SMALLER(panel->first_key + panel->keys - first_key, BLOCK);
    const word queries = SMALLER(panel->queries - first, TILE);
    return (Tile){panel->row, panel->head, panel->first_query + first, queries, first_key, keys};
}

/* How many of the tile's keys causality lets its first query see. It may be negative. */
INLINE word causal_reach(const Attention *a, const Tile *tile) {
    const word offset = a->offset.at ? *ELEMENT(int64_t, a->offset, tile) : a->keys;
    return LARGER(SMALLER(offset, a->keys), -a->queries) + tile->first_query + 1 - tile->first_key;
}

/* Leaves out the keys at the end that causality hides from all of the queries. */
INLINE void trim_causally(const Attention *a, Tile *tile) {
    tile->keys = SMALLER(tile->keys, LARGER(causal_reach(a, tile) + tile->queries - 1, 0));
}

INLINE ThreadPool pool_for(const Attention *a) {
    /* With few queries, reading the keys is what takes the time. */
    const double work = (double)a->rows * a->heads * (a->queries + 4) * a->keys * a->width;
    const word threads = SMALLER(work / SMALLEST_TASK, a->pool.threads);
    return (ThreadPool){a->pool.run_tasks, LARGER(threads, 1)};
}

/* The bias and the masks in one: what is added to a logit, or minus infinity where it is hidden.
 * They have a row for each query; or one for all, as for a mask of padding; or none. */
typedef struct {
    T at[TILE][BLOCK] ALIGNED;
    word rows;
} Terms;

INLINE T with_term(T logit, T term) { return term == -INFINITY ? term : logit + term; }

OUTLINED void hide_where_false(T *restrict terms, const uint8_t *restrict mask, word n, word step) {
    if (step == 1)
        for (word j = 0; j < n; j++) terms[j] = mask[j] ? terms[j] : -INFINITY;
    else if (step || !*mask)
        ROLLED for (word j = 0; j < n; j++) terms[j] = mask[j * step] ? terms[j] : -INFINITY;
}

/* Also leaves out the keys at the tile's end that none of its queries sees, which may be all. */
OUTLINED void find_terms(const Attention *a, Tile *tile, Terms *terms) {
    trim_causally(a, tile);
    terms->rows = tile->keys && (a->bias.at || a->masks);
    if (!terms->rows) return;
    if (a->bias.down) terms->rows = tile->queries;
    for (word k = 0; k < a->masks; k++)
        if (a->mask[k].down) terms->rows = tile->queries;
    word seen = 0;
    for (word i = 0; i < terms->rows; i++) {
        T *row = terms->at[i];
        for (int j = 0; j < BLOCK; j += LANES) VECTOR_AT(row + j) = (vector){0};
        if (a->bias.at) pack(row, from(for_pairs(&a->bias, tile), i, 0), 1, tile->keys, 1);
        for (const Operand *mask = a->mask; mask < a->mask + a->masks; mask++)
            hide_where_false(row, ELEMENT(uint8_t, *mask, tile) + i * mask->down, tile->keys,
                             mask->across);
        int last = 0;
        ROLLED for (int j = 0; j < BLOCK; j++) {
            const int through = (j < (int)tile->keys) & (row[j] != -INFINITY) ? j + 1 : 0;
            last = through > last ? through : last;
        }
        seen = LARGER(seen, last);
    }
    tile->keys = seen;
}

/* The logits of the tile, whose keys it trims. `queries` are scaled, and have a lane each. */
OUTLINED void find_logits(const Attention *a, Tile *tile, Matrix key, T *queries,
                          T logits[BLOCK][TILE]) {
    Terms terms;
    find_terms(a, tile, &terms);
    const word keys = tile->keys, lanes = whole_vectors(tile->queries);
    if (!keys) return;
    multiply(by_rows(*logits, TILE), key, by_rows(queries, TILE), keys, lanes, a->width, 0);
    if (terms.rows == 1)
        for (word j = 0; j < keys; j++)
            ROLLED for (int i = 0; i < TILE; i++)
                logits[j][i] = with_term(logits[j][i], terms.at[0][j]);
    if (terms.rows > 1) {
        T by_key[BLOCK][TILE] ALIGNED;
        transpose(by_rows(*by_key, TILE), by_rows(*terms.at, BLOCK), terms.rows,
                  whole_vectors(keys), 1, 1);
        for (word j = 0; j < keys; j++)
            ROLLED for (int i = 0; i < TILE; i++)
                logits[j][i] = with_term(logits[j][i], by_key[j][i]);
    }
    const word reach = causal_reach(a, tile);
    for (word j = LARGER(reach, 0); j < keys; j++)
        ROLLED for (int i = 0; i < TILE; i++)
            logits[j][i] = i <= (int)(j - reach) ? -INFINITY : logits[j][i];
}

/* Dropout's factors, 0 or 1 / (1 - rate). A weight's draw is that of its place among all weights
 * of the whole batch: the tile's first, and `down` and `across` further for each row and lane. */
OUTLINED void draw_factors(const Attention *a, const Tile *tile, T factors[][TILE], word rows,
                           word down, word across) {
    const T rate = *(const T *)a->rate.at, factor = 1 / (1 - rate);
    const int64_t key = *(const int64_t *)a->random_key.at;
    const word head = *ELEMENT(int64_t, a->row_numbers, tile) * a->heads + tile->head;
    const word first = (head * a->queries + tile->first_query) * a->keys + tile->first_key;
    for (word j = 0; j < rows; j++)
        ROLLED for (int i = 0; i < TILE; i++) {
            const float draw = uniform_float(key, first + j * down + i * across);
            factors[j][i] = draw >= (float)rate ? factor : 0;
        }
}

/* e^x for x <= 0, which needs only half of the usual care for the exponent's range. */
INLINE T exp_below_one(T x) {
    if (sizeof(T) == 8) return exp_double(x);
    int32_t n;
    const float rest = reduced_expm1(x < -88 ? -88 : x, &n), power = two_to_the(n);
    return MULTIPLY_ADD(rest, power, power);
}
