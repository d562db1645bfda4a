"""The fused attention of the `cpu` device, on shapes that reach each of its paths and edges."""

import platform
import shutil
from typing import NamedTuple

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.native.toolchain import find_toolchain
from tests.support.plans import calls_of, last_plan_of
from tests.support.ranks import assert_close, assert_identical
from tests.support.same_bits import Layout, assert_same_bits


class Case(NamedTuple):
    """The shapes of the bias and the masks are spelled in the letters b, h, t, s and 1."""

    rows: int
    steps: int
    sources: int
    heads: tuple = (2, 2)
    widths: tuple = (16, 16)
    offset: object = None
    bias: str | None = None
    masks: tuple = ()
    dropout: float = 0
    transposed: bool = False

    def arrays(self, dtype):
        rng = np.random.default_rng(self[:3])
        sizes = {"b": self.rows, "h": self.heads[0], "t": self.steps, "s": self.sources, "1": 1}
        shapes = [
            (self.rows, self.steps, self.heads[0], self.widths[0]),
            *((self.rows, self.sources, self.heads[1], width) for width in self.widths),
            (self.rows, self.steps, self.heads[0], self.widths[1]),
            *([[sizes[axis] for axis in self.bias]] if self.bias else []),
        ]
        masks = [rng.random([sizes[axis] for axis in mask]) < 0.7 for mask in self.masks]
        for mask in masks:
            if mask.shape[-1] > 130:  # So that a whole block is hidden, and the end of another.
                mask[..., 50:130] = False
        return [rng.normal(size=shape).astype(dtype) for shape in shapes], masks

    def run(self, device, dtype="float32"):
        """The output and all gradients."""
        with kd.Graph().as_default():
            feeds = {}

            def fed(array):
                stored = np.ascontiguousarray(array.T) if self.transposed else array
                feeds[x := kd.placeholder(array.dtype, stored.shape)] = stored
                return x.T if self.transposed else x

            floats, masks = self.arrays(dtype)
            q, k, v, upstream, *bias = map(fed, floats)
            causal = {} if self.offset is None else {"is_causal": True, "query_offset": self.offset}
            y = kd.dot_product_attention(
                q, k, v, *bias, mask=list(map(fed, masks)), dropout=self.dropout, **causal
            )
            fetches = [y, *kd.gradients(y, [q, k, v, *bias], upstream)]
            return kd.Session(device=device).run(fetches, feeds)


CASES = [
    Case(1, 2, 2, (1, 1), (1, 1)),
    Case(2, 128, 128, widths=(64, 64), offset=0),
    Case(1, 300, 300, (1, 1), (32, 32), offset=0),
    Case(1, 260, 390, (4, 1), (5, 19), offset=130, masks=("b11s",)),
    Case(1, 400, 270, (1, 1), (40, 3), offset=-140, bias="ts"),
    Case(3, 45, 200, (6, 2), (8, 48), offset=[0, 70, 2**62], bias="h1s"),
    Case(2, 33, 150, masks=("b1t1", "b11s", "hts"), bias="bhts", dropout=0.3),
    Case(1, 290, 140, (1, 1), (17, 16), dropout=0.1, bias="s", masks=("t1",)),
    Case(2, 70, 67, widths=(20, 33), masks=("ts",), bias="hts", transposed=True),
    # Few queries.
    Case(2, 1, 333, (4, 2), (64, 64), offset=[332, 64]),
    Case(2, 3, 150, widths=(7, 21), offset=62, masks=("b11s",), dropout=0.5),
    Case(2, 4, 140, masks=("b1ts",), bias="hts", transposed=True),
    Case(1, 130, 200, offset=-1, masks=("s",), dropout=0.2),
]
LONG = [case for case in CASES if case.steps > 256]


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: "x".join(map(str, case[:3])))
def test_it_agrees_with_the_composition(case, dtype):
    assert_close(case.run("cpu", dtype), case.run("numpy", dtype))


@pytest.mark.slow
@pytest.mark.parametrize("case", [x for x in CASES if not x.dropout], ids=lambda x: str(x[:3]))
def test_it_agrees_with_pytorch(case):
    torch = pytest.importorskip("torch")
    floats, masks = case.arrays("float32")
    q, k, v, upstream, *bias = (torch.tensor(x, requires_grad=True) for x in floats)
    offsets = np.minimum(case.sources if case.offset is None else case.offset, case.sources)
    last_seen = np.arange(case.steps)[:, None] + np.reshape(offsets, (-1, 1, 1, 1))
    visible = np.arange(case.sources) <= last_seen
    for mask in masks:
        visible = visible & mask
    terms = torch.where(torch.tensor(visible), bias[0] if bias else 0.0, -torch.inf)
    y = torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in (q, k, v)), terms, enable_gqa=True
    ).transpose(1, 2)
    expected = [y, *torch.autograd.grad(y, [q, k, v, *bias], upstream)]
    assert_close(case.run("cpu"), [x.detach().numpy() for x in expected])


@pytest.mark.parametrize("case", LONG, ids=lambda case: str(case[:3]))
def test_threads_share_one_head_and_change_no_bit(case, threads):
    threads(1)
    alone = case.run("cpu")
    threads(3)
    assert_identical(case.run("cpu"), alone)


@pytest.mark.very_slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("compiler", ["cc", "clang"])
@pytest.mark.parametrize("width", [16, 32])
def test_compilers_and_vector_widths_change_no_bit(compiler, width, dtype, monkeypatch):
    if not shutil.which(compiler) or (width > 16 and platform.machine() != "x86_64"):
        pytest.skip(f"no {compiler} for vectors of {width} bytes")
    usual = [case.run("cpu", dtype) for case in CASES]
    monkeypatch.setenv("CC", compiler)
    narrower = " -mno-avx512f" * (platform.machine() == "x86_64")
    monkeypatch.setenv("KELPDIST_CFLAGS", f"-DVECTOR_BYTES={width}{narrower}")
    assert kd.Session(device="cpu").device == "cpu"
    assert_identical([case.run("cpu", dtype) for case in CASES], usual)


def test_a_query_against_a_cache_gets_the_bits_of_the_whole_sequence():
    (q, k, v, _), _ = Case(2, 150, 150, widths=(24, 32)).arrays("float32")
    query, key, value = (kd.placeholder("float32", [2, None, 2, x.shape[3]]) for x in (q, k, v))
    offset = kd.placeholder("int64", [])
    y = kd.dot_product_attention(query, key, value, is_causal=True, query_offset=offset)
    session = kd.Session(device="cpu")
    whole = session.run(y, {query: q, key: k, value: v, offset: 0})
    for first, stop in (0, 1), (63, 64), (64, 65), (149, 150), (62, 66), (100, 141):
        # What lies beyond the last query is not read.
        cache = {x: a.copy() for x, a in ((key, k), (value, v))}
        for array in cache.values():
            array[:, stop:] = np.nan
        part = session.run(y, {query: q[:, first:stop], offset: first} | cache)
        assert_identical(part, whole[:, first:stop])


def test_ranks_drop_the_same_weights():
    def program():
        x = kd.placeholder("float32", [None, 40, 2, 8])
        bias = kd.Variable(np.ones((2, 40, 40), "float32"))
        y = kd.dot_product_attention(x, x, x, bias, is_causal=True, dropout=0.5)
        rows = np.random.default_rng(0).normal(size=(7, 40, 2, 8))
        fetches = {"output": y, "gradients": kd.gradients(y * y, [x, bias])}
        return kd.Session(device="cpu", strict=True).run(fetches, {x: rows})

    assert_same_bits(program, [Layout("001", threads=2)])


@pytest.mark.parametrize("steps", [2, 40])
def test_extreme_logits_and_nan(steps):
    (q, k, v, _), _ = Case(4, steps, 100).arrays("float32")
    q[0] *= 1e4
    k[1, 70, 0, 3] = np.nan
    bias = np.zeros((4, 1, 1, 100), "float32")
    bias[2], bias[3] = np.finfo("float32").min, -np.inf
    x = kd.placeholder("float32", v.shape)
    y = kd.dot_product_attention(q, k, x, bias)
    got, expected = (
        kd.Session(device=device).run([y, *kd.gradients(y, x)], {x: v})
        for device in ("cpu", "numpy")
    )
    assert_close(got, expected, 1e-3)
    assert np.isnan(got[0][1, :, 0]).all() and np.isfinite(got[0][[0, 2, 3]]).all()
    assert_close(got[0][2], np.broadcast_to(v[2].mean(0), (steps, 2, 16)))
    assert not got[0][3].any()


def test_memory_is_linear_in_the_length_and_a_new_length_compiles_nothing():
    x, padding = kd.placeholder("float32", [None, None, 16]), kd.placeholder("bool", [None, None])
    layer = kd.layers.MultiHeadAttention(2, 8, dropout=0.1)
    masks = {"query_mask": padding, "value_mask": padding, "use_causal_mask": True}
    gradients = kd.gradients(layer(x, x, training=True, **masks), layer.weights)
    session, sizes, built = kd.Session(device="cpu"), [], []
    for length in 1024, 2048:
        session.run(gradients, {x: np.ones((1, length, 16)), padding: np.ones((1, length), bool)})
        plan = last_plan_of(session)
        sizes.append(plan.arena_bytes)
        built.append(find_toolchain().compilations)
    assert [len(calls_of(plan, f"attention_{way}")) for way in ("forward", "backward")] == [1, 1]
    assert sizes[1] < 2.2 * sizes[0] < 1024**2 * 4 and built[0] == built[1]


def test_the_gradient_of_a_bias_for_all_queries_is_linear_too():
    x, bias = kd.placeholder("float32", [1, 1024, 2, 4]), kd.Variable(np.zeros(1024, "float32"))
    session = kd.Session(device="cpu")
    session.run(kd.gradients(kd.dot_product_attention(x, x, x, bias), bias), {x: np.ones(x.shape)})
    assert last_plan_of(session).arena_bytes < 1024**2


def test_operands_are_read_where_they_lie():
    x = kd.placeholder("float32", [2, 3, 4, 50, 8])
    q, k, v = (kd.transpose(x[:, at], (0, 2, 1, 3)) for at in range(3))
    session = kd.Session(device="cpu")
    session.run(kd.dot_product_attention(q[:, -1:], k[:, :40], v[:, :40]), {x: np.ones(x.shape)})
    assert len(last_plan_of(session).steps) == 1


@pytest.mark.parametrize("past, steps", [(100, 1), (128, 2), (70, 90), (1, 40)])
def test_a_cache_and_the_new_keys_are_not_joined(past, steps):
    (q, k, v, _), _ = Case(2, steps, past + steps, (4, 2), (20, 7)).arrays("float32")
    arrays = [q, k, v, *np.split(k, [past], 1), *np.split(v, [past], 1)]
    query, key, value, *parts = fed = [kd.placeholder(x.dtype, x.shape) for x in arrays]
    whole, joined = (
        kd.dot_product_attention(query, *pair, is_causal=True, query_offset=past)
        for pair in ((key, value), (kd.concat(parts[:2], 1), kd.concat(parts[2:], 1)))
    )
    session, feeds = kd.Session(device="cpu"), dict(zip(fed, arrays, strict=True))
    got = session.run(joined, feeds)
    assert len(last_plan_of(session).steps) == 1
    assert_identical(got, session.run(whole, feeds))
    assert_identical(*(session.run(kd.gradients(y * y, query), feeds) for y in (joined, whole)))
