/* Attention's gradients. Each tile's weights are computed again, from what the forward pass kept.
 *
 * A key's gradient adds up the tiles in the order of their queries, and a query's in the order of
 * their keys. Where the heads are too few for the threads, each one's logits are cut into a grid of
 * regions, which run one anti-diagonal after another. That keeps both orders, and so all bits. */
#include "attention/tiles.h"

/* A panel's queries, with a lane for each in the first three, and a row in the next two. */
typedef struct {
    T *queries, *d_output, *d_query;
    Matrix query_rows, d_output_rows;
    T tops[PANEL] ALIGNED, shares[PANEL] ALIGNED;
    T mean_slopes[PANEL] ALIGNED; /* The weights' gradients, averaged by the weights. */
} Packed;

OUTLINED void pack_panel(const Attention *a, const Tile *panel, Packed *p) {
    const word width = a->width, value_width = a->value_width, n = panel->queries;
    pack(p->query_rows.at, for_queries(&a->query, panel), n, width, a->scale);
    pack(p->d_output_rows.at, for_queries(&a->d_output, panel), n, value_width, 1);
    pack(p->tops, transposed(for_queries(&a->tops, panel)), 1, n, 1);
    pack(p->shares, transposed(for_queries(&a->shares, panel)), 1, n, 1);
    for (word i = 0; i < n; i += TILE) {
        const Tile tile = tile_of(panel, i, panel->first_key);
        T *d_output = p->d_output + i * value_width, *output = p->d_query;
        transpose(by_rows(p->queries + i * width, TILE), from(p->query_rows, i, 0), tile.queries,
                  width, 1, 1);
        transpose(by_rows(d_output, TILE), from(p->d_output_rows, i, 0), tile.queries, value_width,
                  1, 1);
        transpose(by_rows(output, TILE), for_queries(&a->output, &tile), tile.queries, value_width,
                  1, 1);
        for (int k = 0; k < TILE; k += LANES) {
            vector mean = {0};
            for (word f = k; f < value_width * TILE; f += TILE)
                mean = multiply_add(VECTOR_AT(output + f), VECTOR_AT(d_output + f), mean);
            VECTOR_AT(p->mean_slopes + i + k) = mean;
        }
    }
}

/* A bias with one row for all queries adds them up. */
OUTLINED void pull_back_to_bias(const Attention *a, const Tile *tile, T slopes[BLOCK][TILE]) {
    const Matrix d_bias = for_pairs(&a->d_bias, tile);
    if (d_bias.down) {
        transpose(d_bias, by_rows(*slopes, TILE), tile->keys, tile->queries, 1, 0);
        return;
    }
    for (word j = 0; j < tile->keys; j++) {
        T sum = 0;
        ROLLED for (word i = 0; i < tile->queries; i++) sum += slopes[j][i];
        d_bias.at[j] += sum;
    }
}

/* The tile's queries are those of the panel from `first` on. */
OUTLINED void pull_back_tile(const Attention *a, Tile tile, const Packed *p, word first) {
    const word width = a->width, value_width = a->value_width, lanes = whole_vectors(tile.queries);
    T weights[BLOCK][TILE] ALIGNED, slopes[BLOCK][TILE] ALIGNED, factors[BLOCK][TILE] ALIGNED;
    const T *tops = p->tops + first, *shares = p->shares + first, *means = p->mean_slopes + first;
    const Matrix key = for_keys(a, &a->key, &tile);
    find_logits(a, &tile, key, p->queries + first * width, weights);
    const word keys = tile.keys;
    if (!keys) return;
    multiply(by_rows(*slopes, TILE), for_keys(a, &a->value, &tile),
             by_rows(p->d_output + first * value_width, TILE), keys, lanes, value_width, 0);
    if (a->rate.at) {
        draw_factors(a, &tile, factors, keys, 1, a->keys);
        for (word j = 0; j < keys; j++)
            ROLLED for (int i = 0; i < TILE; i++) slopes[j][i] *= factors[j][i];
    }
    for (word j = 0; j < keys; j++)
        INDEPENDENT for (int i = 0; i < TILE; i++) {
            weights[j][i] = exp_below_one(weights[j][i] - tops[i]) * shares[i];
            slopes[j][i] = (slopes[j][i] - means[i]) * weights[j][i];
        }
    if (a->rate.at)
        for (word j = 0; j < keys; j++)
            ROLLED for (int i = 0; i < TILE; i++) weights[j][i] *= factors[j][i];

    multiply(for_keys(a, &a->d_value, &tile), by_rows(*weights, TILE),
             from(p->d_output_rows, first, 0), keys, value_width, tile.queries, 1);
    multiply(for_keys(a, &a->d_key, &tile), by_rows(*slopes, TILE), from(p->query_rows, first, 0),
             keys, width, tile.queries, 1);
    multiply(by_rows(p->d_query + first * width, TILE), transposed(key), by_rows(*slopes, TILE),
             width, lanes, keys, 1);
    if (a->d_bias.at) pull_back_to_bias(a, &tile, slopes);
}

/* The queries' gradients wait in the result for the next region, and are scaled by the last. */
static void pull_back_panel(const Attention *a, Tile panel, Packed *p) {
    const word width = a->width, is_first = !panel.first_key;
    const word has_keys_left = causal_reach(a, &panel) + panel.queries - 1 > panel.keys;
    const word is_last = panel.first_key + panel.keys == a->keys || !has_keys_left;
    if (a->d_bias.at && (a->d_bias.down || !panel.first_query))
        clear(for_pairs(&a->d_bias, &panel), a->d_bias.down ? panel.queries : 1, panel.keys);
    trim_causally(a, &panel);
    if (!panel.keys && !is_first) return;
    pack_panel(a, &panel, p);
    if (is_first) clear(by_rows(p->d_query, 0), 1, CEILING(panel.queries, TILE) * TILE * width);
    for (word i = 0; i < panel.queries && !is_first; i += TILE) {
        const Tile tile = tile_of(&panel, i, panel.first_key);
        transpose(by_rows(p->d_query + i * width, TILE), for_queries(&a->d_query, &tile),
                  tile.queries, width, 1, 1);
    }
    for (word key = panel.first_key; key < panel.first_key + panel.keys; key += BLOCK)
        for (word i = 0; i < panel.queries; i += TILE)
            pull_back_tile(a, tile_of(&panel, i, key), p, i);
    for (word i = 0; i < panel.queries; i += TILE) {
        const Tile tile = tile_of(&panel, i, panel.first_key);
        transpose(for_queries(&a->d_query, &tile), by_rows(p->d_query + i * width, TILE), width,
                  tile.queries, is_last ? a->scale : 1, 0);
    }
}

/* An anti-diagonal of the grid: `count` regions, from the one in the row `first` on. A region has
 * so many `queries` and `keys`, which are whole panels and blocks. */
typedef struct {
    const Attention *attention;
    word queries, keys, diagonal, first, count;
} Wave;

static void pull_back_region(const void *job, word task, word thread) {
    const Wave *wave = job;
    const Attention *a = wave->attention;
    const word plane = task / wave->count, down = wave->first + task % wave->count;
    const word group = a->heads / a->key_heads, first_head = plane % a->key_heads * group;
    const word first_key = (wave->diagonal - down) * wave->keys;
    const word keys = SMALLER(a->keys - first_key, wave->keys);
    Tile panel = {plane / a->key_heads, first_head, 0, 0, first_key, keys};
    if (!down) {
        clear(for_keys(a, &a->d_key, &panel), keys, a->width);
        clear(for_keys(a, &a->d_value, &panel), keys, a->value_width);
    }

    const word width = whole_vectors(a->width), value_width = whole_vectors(a->value_width);
    Packed packed;
    packed.queries = a->scratch + thread * a->scratch_a_thread;
    packed.d_output = packed.queries + PANEL * width;
    packed.query_rows = by_rows(packed.d_output + PANEL * value_width, width);
    packed.d_output_rows = by_rows(from(packed.query_rows, PANEL, 0).at, value_width);
    packed.d_query = from(packed.d_output_rows, PANEL, 0).at; /* It first holds a tile's output. */

    const word end = SMALLER((down + 1) * wave->queries, a->queries);
    for (word first = down * wave->queries; first < end; first += PANEL) {
        panel.first_query = first, panel.queries = SMALLER(end - first, PANEL);
        for (panel.head = first_head; panel.head < first_head + group; panel.head++)
            pull_back_panel(a, panel, &packed);
    }
}

word KERNEL(const word *args) {
    const Attention *a = (const Attention *)args;
    const ThreadPool pool = pool_for(a);
    const word planes = a->rows * a->key_heads;
    /* A wave of a causal grid has a quarter as many busy regions as a side, on average. */
    const word is_even = planes % pool.threads == 0 || planes >= 8 * pool.threads;
    const word side = is_even ? 1 : CEILING(16 * pool.threads, planes);
    const word unit = side * PANEL;
    Wave wave = {a, CEILING(a->queries, unit) * PANEL, CEILING(a->keys, unit) * PANEL};
    const word down = CEILING(a->queries, wave.queries), across = CEILING(a->keys, wave.keys);
    for (; wave.diagonal < down + across - 1; wave.diagonal++) {
        wave.first = LARGER(wave.diagonal - across + 1, 0);
        wave.count = SMALLER(wave.diagonal + 1, down) - wave.first;
        parallel_for(pool, planes * wave.count, pull_back_region, &wave);
    }
    return 0;
}
