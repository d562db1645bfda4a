"""A model with a cache, fed piece by piece, against the same layers on whole sequences."""

from dataclasses import replace

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers
from kelpdist.compiler.pipeline import compile_step
from kelpdist.compiler.plan import RowMap
from kelpdist.runtime.request import Request
from tests.support.plans import last_plan_of
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree

WORDS, WIDTH, LONGEST = 7, 6, 12
TOKENS = np.random.default_rng(0).integers(WORDS, size=(4, 10))
# Padding at the left, at the right, in between, and none.
MASK = np.array([[0, 0, 1, 1, 1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 1, 1, 1, 1, 0, 0]], bool)
MASK = np.vstack([MASK, np.arange(10) % 3 > 0, np.ones(10, bool)])
PIECES = [slice(0, 4), slice(4, 5), slice(5, 6), slice(6, 10)]


class Decoder(layers.Layer):
    def __init__(self, dtype="float32"):
        super().__init__()
        self.words, self.places = (
            layers.Embedding(size, WIDTH, "random_normal", dtype=dtype) for size in (WORDS, LONGEST)
        )
        self.blocks = [
            layers.MultiHeadAttention(2, 3, 4, dropout=0.5, bias_initializer="random_normal")
            for _ in range(2)
        ]

    def call(self, tokens, mask=None, cache=None):
        positions = (
            kd.range(kd.shape(tokens)[1]) if cache is None else cache.positions(tokens, mask)
        )
        x = 20 * (self.words(tokens) + self.places(positions))
        for block in self.blocks:
            x += block(x, x, value_mask=mask, use_causal_mask=True, cache=cache)
        return x


class Sampler:
    def __init__(self, device="numpy", dtype="float32", rows=4, max_length=LONGEST):
        self.decoder, self.cache = Decoder(dtype), layers.KeyValueCache(rows, max_length)
        self.tokens, self.mask = kd.Input([None], "int64"), kd.Input([None], "bool")
        self.output = self.decoder(self.tokens, mask=self.mask, cache=self.cache)
        self.session = kd.Session(device=device, strict=True)

    def run(self, tokens, mask=None):
        mask = np.ones_like(tokens, bool) if mask is None else mask
        return self.session.run(self.output, {self.tokens: tokens, self.mask: mask})

    def in_pieces(self, tokens=TOKENS, mask=MASK):
        return np.hstack([self.run(tokens[:, at], mask[:, at]) for at in PIECES])

    def uncached(self, row):
        return kd.Session(device="numpy").run(self.decoder(row[None]))[0]


def test_each_padded_row_gives_what_it_gives_alone_and_without_a_cache(device):
    sampler = Sampler(device, "float64" if device == "numpy" else "float32", max_length=10)
    got = sampler.in_pieces()
    for outputs, tokens, mask in zip(got, TOKENS, MASK, strict=True):
        assert_close(outputs[mask], sampler.uncached(tokens[mask]))
    assert np.isfinite(got).all()
    assert sampler.cache.lengths.tolist() == MASK.sum(1).tolist()


def test_a_full_cache_refuses_a_run_and_keeps_what_it_has(device):
    sampler = Sampler(device, max_length=6)
    sampler.run(TOKENS[:, :4])
    with pytest.raises(errors.OutOfRangeError, match=r"cache is full.* 6 tokens.*reset\(\)"):
        sampler.run(TOKENS[:, 6:10])
    assert sampler.cache.lengths.tolist() == [4] * 4
    *_, last = (sampler.run(TOKENS[:, at : at + 1]) for at in (4, 5))
    assert_close(last[0, 0], sampler.uncached(TOKENS[0, :6])[-1])
    sampler.run(TOKENS[:, :1], np.zeros((4, 1), bool))  # Padding needs no room.
    with pytest.raises(errors.OutOfRangeError, match="cache is full"):
        sampler.run(TOKENS[:, :1])


def test_reset_leaves_no_trace_even_of_a_nan(device):
    sampler = Sampler(device)
    first, words = sampler.in_pieces(), sampler.decoder.words.embeddings
    kept = words.numpy()
    sampler.cache.reset()
    words.set_value(kept * np.nan)
    assert np.isnan(sampler.in_pieces(mask=MASK | True)).all()
    words.set_value(kept)
    sampler.cache.reset()
    assert not sampler.cache.lengths.any()
    assert_identical(sampler.in_pieces(), first)


@pytest.mark.parametrize("machines", [(), (0, 0, 1)], ids=["one machine", "two"])
@pytest.mark.parametrize("rows", [4, 1])
@pytest.mark.slow
def test_any_rank_count_gives_the_same_bits(rows, machines, tiny_blocks):
    def program():
        sampler = Sampler("cpu", rows=rows, max_length=10)
        sampler.run(TOKENS[-rows:, :1])
        sampler.cache.reset()
        outputs = sampler.in_pieces(TOKENS[:rows], MASK[:rows])
        with pytest.raises(errors.OutOfRangeError, match="cache is full"):
            sampler.run(TOKENS[:rows, :4])
        return outputs, sampler.cache.lengths

    assert_ranks_agree(program, [3] if machines else [2, 3], machines=machines)


@pytest.mark.parametrize("device", ["numpy", pytest.param("cpu", marks=pytest.mark.slow)])
def test_rank_zero_samples_alone_and_then_all_go_on(device, tiny_blocks):
    def program():
        sampler = Sampler(device)
        sampler.run(TOKENS[:, :4])
        if kd.rank() == 0:
            sampler.run(TOKENS[:, 4:5])
        return sampler.run(TOKENS[:, 5:6]), sampler.cache.lengths

    assert assert_ranks_agree(program, [2])[1].tolist() == [6] * 4


def test_sampling_leaves_the_random_draws_of_training_alone():
    def draws(samples):
        kd.reset_default_graph()
        kd.set_seed(0)
        sampler, total = Sampler(), kd.Variable(0.0)
        train = total.assign_add(kd.random_uniform([]))
        sampler.output += kd.random_uniform([])
        for _ in range(samples):
            sampler.run(TOKENS[:, :1])
        return sampler.session.run(train)

    assert draws(0) == draws(2)


def test_ranks_agree_on_numpy():
    assert_ranks_agree(lambda: Sampler(dtype="float64").in_pieces(), [3])


@pytest.mark.parametrize("device", ["numpy", "cpu"])
@pytest.mark.parametrize(("size", "alike"), [(1, True), (2, True), (2, False)])
def test_a_step_writes_only_rows_of_the_cache_and_copies_none_of_it(size, alike, device):
    sampler, feeds = Sampler(device, max_length=100), [TOKENS[:, :1], MASK[:, :1]]
    request = Request(kd.get_default_graph(), [sampler.output], [sampler.tokens, sampler.mask])
    target = replace(sampler.session._plans.target(0, [0] * size), alike=alike)
    steps = compile_step(request.step_for(feeds), target).plan.steps
    one_table_of_a_rank = 4 // size * 2 * 100 * 3
    assert sum(isinstance(step, RowMap) for step in steps) == 4
    for step in steps:
        assert isinstance(step, RowMap) or all(x.size < one_table_of_a_rank for x in step.outputs)


def test_one_plan_serves_all_positions():
    sampler, plans = Sampler(), []
    for at in range(5):
        sampler.run(TOKENS[:, at : at + 1], MASK[:, at : at + 1])
        plans.append(last_plan_of(sampler.session))
    assert all(plan is plans[0] for plan in plans)


@pytest.mark.parametrize("steps", [1, 2, 4])
def test_without_a_causal_mask_a_piece_sees_all_of_itself(steps):
    layer, cache = layers.MultiHeadAttention(1, 3), layers.KeyValueCache(1, 8)
    x = np.random.default_rng(0).normal(size=(1, 2 * steps, 2))
    is_query, piece = np.arange(2 * steps)[None] != 3, np.arange(2 * steps) // steps
    expected = layer(x, x, query_mask=is_query, attention_mask=piece <= piece[:, None])
    session, got = kd.Session(device="numpy"), []
    for at in (piece == 0, piece == 1):
        got.append(session.run(layer(x[:, at], x[:, at], query_mask=is_query[:, at], cache=cache)))
    assert_close(np.hstack(got), session.run(expected))


class Subclassed(kd.Model):
    def __init__(self, decoder, cache):
        super().__init__()
        self.decoder, self.cache = decoder, cache

    def call(self, tokens):
        return self.decoder(tokens, cache=self.cache)


def functional(decoder, cache):
    tokens = kd.Input([None], "int64")
    return kd.Model(tokens, decoder(tokens, cache=cache))


@pytest.mark.parametrize("make", [functional, Subclassed])
def test_predict_never_cuts_the_rows_into_batches(make):
    decoder, tokens = Decoder(), np.tile(TOKENS, (16, 1))
    model, whole = make(decoder, layers.KeyValueCache(64, LONGEST)), make(decoder, None)
    too_few = make(decoder, layers.KeyValueCache(32, LONGEST))
    for each in (model, whole, too_few):
        each.compile(device="numpy")
    got = np.hstack([model.predict(tokens[:, at]) for at in PIECES])
    assert_close(got, whole.predict(tokens))
    with pytest.raises(errors.ShapeError, match="batch_size=32, but this batch has 64 rows"):
        too_few.predict(tokens)
    with pytest.raises(errors.ArgumentError, match="Leave out batch_size"):
        too_few.predict(tokens, batch_size=32)


def test_the_cache_is_no_weight_and_is_never_saved(tmp_path):
    decoder = Decoder()
    model, plain = functional(decoder, layers.KeyValueCache(4, LONGEST)), functional(decoder, None)
    assert model.weights == plain.weights and set(kd.global_variables()) == set(plain.weights)
    model.save_weights(tmp_path / "weights")
    plain.load_weights(tmp_path / "weights")
    with pytest.raises(errors.UnsupportedError, match="without the cache"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize("method", ["fit", "evaluate"])
def test_batches_of_examples_are_refused(method):
    model = functional(Decoder(), cache := layers.KeyValueCache(2, LONGEST))
    model.compile("sgd", "mse", device="numpy")
    with pytest.raises(errors.UnsupportedError, match="without the cache"):
        getattr(model, method)(TOKENS[:, :3], np.ones((4, 3, WIDTH)), batch_size=2, verbose=0)
    assert not cache.lengths.any()


def test_onnx_export_is_refused(tmp_path):
    pytest.importorskip("onnx")
    with pytest.raises(errors.UnsupportedError, match="without the cache"):
        kd.onnx.export(functional(Decoder(), layers.KeyValueCache(4, 4)), tmp_path / "model.onnx")


def test_misuse_is_explained():
    layer, cache = layers.MultiHeadAttention(2, 3), layers.KeyValueCache(4, 8)
    x, other, mask = kd.Input([None, 2]), kd.Input([None, 2]), kd.Input([None], "bool")
    y, session = layer(x, other, value_mask=mask, cache=cache), kd.Session(device="numpy")
    for shapes, said in [
        ([(1, 1, 2), (1, 1, 2), (1, 1)], "batch_size=4, but this batch has 1 rows"),
        ([(4, 1, 2), (4, 3, 2), (4, 3)], "for self-attention"),
        ([(4, 1, 2), (4, 1, 2), (4, 3)], "covers only the new tokens"),
    ]:
        feeds = dict(zip([x, other, mask], [np.ones(each, bool) for each in shapes], strict=True))
        with pytest.raises(errors.ShapeError, match=said):
            session.run(y, feeds)
    with pytest.raises(errors.GraphError, match="a cache for each"):
        session.run(layer(y, y, cache=cache), feeds | {mask: np.ones((4, 1), bool)})
    for options in ({"attention_mask": np.ones((1, 1))}, {"return_attention_scores": True}):
        with pytest.raises(errors.UnsupportedError, match="with a cache"):
            layer(x, x, cache=cache, **options)
    with pytest.raises(errors.ArgumentError, match="KeyValueCache"):
        layer(x, x, cache=True)
    with pytest.raises(errors.ArgumentError, match="max_length"):
        layers.KeyValueCache(1, 0)


@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_grouped_heads_and_rotary_embeddings(device):
    layer = layers.GroupQueryAttention(4, 4, 2, rotary=True, bias_initializer="random_normal")
    cache, x, mask = layers.KeyValueCache(4, LONGEST), kd.Input([None, 3]), kd.Input([None], "bool")
    y = layer(x, x, value_mask=mask, use_causal_mask=True, cache=cache)
    whole, session = layer(x, x, use_causal_mask=True), kd.Session(device=device)
    vectors = np.random.default_rng(0).normal(0, 3, (4, 10, 3))
    pieces = [session.run(y, {x: vectors[:, at], mask: MASK[:, at]}) for at in PIECES]
    for got, row, is_token in zip(np.hstack(pieces), vectors, MASK, strict=True):
        alone = kd.Session(device="numpy").run(whole, {x: row[None, is_token]})
        assert_close(got[is_token], alone[0])
    assert cache._entries[layer].keys.shape == (4 * 2 * LONGEST, 4)


def test_lengths_and_positions_follow_whichever_layers_run():
    cache, tokens = layers.KeyValueCache(4, LONGEST), kd.Input([None], "int64")
    assert cache.lengths.tolist() == [0] * 4
    Decoder()(tokens, cache=cache)
    second, session = Decoder(), kd.Session(device="numpy")
    y = second(tokens, cache=cache)
    pieces = [session.run(y, {tokens: TOKENS[:, at]}) for at in PIECES]
    assert cache.lengths.tolist() == [10] * 4
    assert_close(np.hstack(pieces), session.run(second(TOKENS)))


@pytest.mark.parametrize("max_length", [10**13, 10**30])
def test_an_absurd_max_length_is_explained(max_length):
    with pytest.raises(errors.OutOfMemoryError, match="smaller max_length"):
        layers.KeyValueCache(2, max_length)


def test_a_layer_that_does_not_fit_is_explained(monkeypatch):
    monkeypatch.setattr("kelpdist.memory.limits.available_bytes", lambda: 2**24)
    cache, x = layers.KeyValueCache(2, 2**19), kd.Input([None, 2])
    with pytest.raises(errors.OutOfMemoryError, match=r"needs 128 MiB.*smaller max_length"):
        layers.MultiHeadAttention(2, 8)(x, x, cache=cache)
