/* Attention's output, with a softmax that is updated for each block of keys. */
#include "attention/tiles.h"

/* Up to so many queries, as in sampling, would leave most lanes idle. */
enum { FEW = 4 };

/* A query that sees no key has a total of 0, and gets zeros. */
INLINE T share_of(T total) { return total == 0 ? 0 : 1 / total; }

INLINE T higher(T logit, T top) { return logit > top ? logit : top; }

typedef struct {
    Matrix keys, values;
} Block;

/* The one block that has both past and new keys is put together in `room`. */
OUTLINED Matrix part_of(const Attention *a, const Operand *past, const Operand *new, Tile tile,
                        word width, T *room) {
    const word older = a->past_keys - tile.first_key;
    const Matrix before = for_keys(a, older > 0 ? past : new, &tile);
    if (older >= tile.keys) return before;
    tile.first_key = LARGER(-older, 0);
    if (older <= 0) return for_keys(a, new, &tile);
    const Matrix joined = by_rows(room, whole_vectors(width));
    pack(room, before, older, width, 1);
    pack(from(joined, older, 0).at, for_keys(a, new, &tile), tile.keys - older, width, 1);
    return joined;
}

/* The second half of a thread's scratch is for this. */
INLINE Block block_of(const Attention *a, Tile tile, T *scratch) {
    T *keys = scratch + a->scratch_a_thread / 2, *values = keys + BLOCK * whole_vectors(a->width);
    return (Block){part_of(a, &a->past_key, &a->key, tile, a->width, keys),
                   part_of(a, &a->past_value, &a->value, tile, a->value_width, values)};
}

/* Takes one tile into the running softmax. `sums` has a row for each feature of the values. */
OUTLINED void add_tile(const Attention *a, Tile tile, Block block, T *queries, T *restrict tops,
                       T *restrict totals, T (*restrict sums)[TILE]) {
    T weights[BLOCK][TILE] ALIGNED, top[TILE] ALIGNED, total[TILE] ALIGNED, decay[TILE] ALIGNED;
    find_logits(a, &tile, block.keys, queries, weights);
    if (!tile.keys) return;
    for (int i = 0; i < TILE; i++) top[i] = tops[i], total[i] = 0;
    for (word j = 0; j < tile.keys; j++)
        ROLLED for (int i = 0; i < TILE; i++) top[i] = higher(weights[j][i], top[i]);
    for (word j = 0; j < tile.keys; j++)
        ROLLED for (int i = 0; i < TILE; i++)
            total[i] += weights[j][i] = exp_below_one(weights[j][i] - top[i]);
    ROLLED for (int i = 0; i < TILE; i++) {
        decay[i] = exp_below_one(tops[i] - top[i]);
        tops[i] = top[i], totals[i] = totals[i] * decay[i] + total[i];
    }
    if (a->rate.at) {
        T factors[BLOCK][TILE] ALIGNED;
        draw_factors(a, &tile, factors, tile.keys, 1, a->keys);
        for (word j = 0; j < tile.keys; j++)
            ROLLED for (int i = 0; i < TILE; i++) weights[j][i] *= factors[j][i];
    }
    for (word f = 0; f < a->value_width; f++)
        ROLLED for (int i = 0; i < TILE; i++) sums[f][i] *= decay[i];
    multiply(by_rows(*sums, TILE), transposed(block.values), by_rows(*weights, TILE),
             a->value_width, whole_vectors(tile.queries), tile.keys, 1);
}

INLINE void keep_for_backward(const Attention *a, const Tile *panel, T *tops, T *shares) {
    __builtin_memcpy(for_queries(&a->tops, panel).at, tops, panel->queries * sizeof(T));
    __builtin_memcpy(for_queries(&a->shares, panel).at, shares, panel->queries * sizeof(T));
}

static void attend_panel(const Attention *a, Tile panel, T *scratch) {
    const word width = a->width, value_width = a->value_width;
    const word lanes = CEILING(panel.queries, TILE) * TILE;
    T *queries = scratch, *sums = queries + PANEL * width;
    T tops[PANEL] ALIGNED, totals[PANEL] ALIGNED;
    for (int i = 0; i < PANEL; i++) tops[i] = LOWEST, totals[i] = 0;
    clear(by_rows(sums, 0), 1, lanes * value_width);
    for (word i = 0; i < panel.queries; i += TILE) {
        const Tile tile = tile_of(&panel, i, 0);
        transpose(by_rows(queries + i * width, TILE), for_queries(&a->query, &tile), tile.queries,
                  width, a->scale, 1);
    }
    for (word key = 0; key < panel.keys; key += BLOCK) {
        const Block block = block_of(a, tile_of(&panel, 0, key), scratch);
        for (word i = 0; i < panel.queries; i += TILE)
            add_tile(a, tile_of(&panel, i, key), block, queries + i * width, tops + i, totals + i,
                     (T(*)[TILE])(sums + i * value_width));
    }
    for (int i = 0; i < PANEL; i++) totals[i] = share_of(totals[i]);
    keep_for_backward(a, &panel, tops, totals);
    for (word i = 0; i < panel.queries; i += TILE) {
        const Tile tile = tile_of(&panel, i, 0);
        T *own = sums + i * value_width;
        for (word f = 0; f < value_width; f++)
            ROLLED for (int k = 0; k < TILE; k++) own[f * TILE + k] *= totals[i + k];
        transpose(for_queries(&a->output, &tile), by_rows(own, TILE), value_width, tile.queries,
                  1, 0);
    }
}

INLINE void prefetch_rows(Matrix x, word m, word n) {
    if (x.across == 1)
        for (word i = 0; i < m; i++) prefetch_row(from(x, i, 0).at, n * sizeof(T));
}

/* As `add_tile` for one query, whose weights lie in a row. Returns the decay of its sums. */
OUTLINED T add_row(const Attention *a, const Tile *tile, T *restrict weights, const T *terms,
                   T *restrict top, T *restrict total) {
    const int keys = LARGER(SMALLER(tile->keys, causal_reach(a, tile)), 0);
    if (terms) ROLLED for (int j = 0; j < BLOCK; j++) weights[j] = with_term(weights[j], terms[j]);
    ROLLED for (int j = 0; j < BLOCK; j++) weights[j] = j < keys ? weights[j] : -INFINITY;
    T highest = *top, sum = 0;
    for (int j = 0; j < keys; j++) highest = higher(weights[j], highest);
    ROLLED for (int j = 0; j < BLOCK; j++) weights[j] = exp_below_one(weights[j] - highest);
    ROLLED for (int j = 0; j < keys; j++) sum += weights[j];
    const T decay = exp_below_one(*top - highest);
    *top = highest, *total = *total * decay + sum;
    if (a->rate.at) {
        T factors[BLOCK] ALIGNED;
        draw_factors(a, tile, (T(*)[TILE])factors, BLOCK / TILE, TILE, 1);
        ROLLED for (int j = 0; j < BLOCK; j++) weights[j] *= factors[j];
    }
    return decay;
}

/* The same arithmetic as in `attend_panel`, with a lane for each key, and then for each feature. */
static void attend_few(const Attention *a, Tile panel, T *scratch) {
    const word width = a->width, value_width = a->value_width, pitch = whole_vectors(value_width);
    const Matrix queries = by_rows(scratch, whole_vectors(width));
    const Matrix sums = by_rows(from(queries, FEW, 0).at, pitch);
    T *keys = from(sums, FEW, 0).at, *padded_values = keys + BLOCK * width;
    T weights[FEW][BLOCK] ALIGNED, tops[FEW], totals[FEW];
    for (int i = 0; i < FEW; i++) tops[i] = LOWEST, totals[i] = 0;
    clear(sums, panel.queries, pitch);
    pack(queries.at, for_queries(&a->query, &panel), panel.queries, width, a->scale);
    for (word key = 0; key < panel.keys; key += BLOCK) {
        Tile tile = tile_of(&panel, 0, key);
        Terms terms;
        find_terms(a, &tile, &terms);
        if (!tile.keys) continue;
        const Block block = block_of(a, tile, scratch);
        Matrix values = block.values;
        prefetch_rows(values, tile.keys, value_width);
        transpose(by_rows(keys, BLOCK), block.keys, tile.keys, width, 1, 1);
        multiply(by_rows(*weights, BLOCK), queries, by_rows(keys, BLOCK), tile.queries,
                 whole_vectors(tile.keys), width, 0);
        for (word i = 0; i < tile.queries; i++, tile.first_query++) {
            const T *own = terms.rows ? terms.at[terms.rows > 1 ? i : 0] : 0;
            const T decay = add_row(a, &tile, weights[i], own, tops + i, totals + i);
            pack(from(sums, i, 0).at, from(sums, i, 0), 1, pitch, decay);
        }
        if (values.across != 1 || value_width != pitch) {
            pack(padded_values, values, tile.keys, value_width, 1);
            values = by_rows(padded_values, pitch);
        }
        multiply(sums, by_rows(*weights, BLOCK), values, tile.queries, pitch, tile.keys, 1);
    }
    for (word i = 0; i < panel.queries; i++) {
        T *output = from(for_queries(&a->output, &panel), i, 0).at;
        totals[i] = share_of(totals[i]);
        for (word f = 0; f < value_width; f++) output[f] = sums.at[i * pitch + f] * totals[i];
    }
    keep_for_backward(a, &panel, tops, totals);
}

/* A head's last panel comes first: under a causal mask it is the longest. */
static void attend(const void *job, word task, word thread) {
    const Attention *a = job;
    const word panels = CEILING(a->queries, PANEL), head = task / panels;
    const word first = (panels - 1 - task % panels) * PANEL;
    const word queries = SMALLER(a->queries - first, PANEL);
    Tile panel = {head / a->heads, head % a->heads, first, queries, 0, a->keys};
    trim_causally(a, &panel);
    T *scratch = a->scratch + thread * a->scratch_a_thread;
    (panel.queries <= FEW ? attend_few : attend_panel)(a, panel, scratch);
}

word KERNEL(const word *args) {
    const Attention *a = (const Attention *)args;
    parallel_for(pool_for(a), a->rows * a->heads * CEILING(a->queries, PANEL), attend, a);
    return 0;
}
