"""The functions that back ends write themselves: their accuracy, and their very bits."""

import math
import platform
import shutil

import numpy as np
import pytest
import xxhash

import kelpdist as kd
from kelpdist.backends.native.toolchain import find_toolchain
from kelpdist.graph import portable_math

FUNCTIONS = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh")}
FUNCTIONS |= {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "softplus": lambda x: np.logaddexp(x, 0)}
FUNCTIONS["erf"] = np.vectorize(math.erf)
TINY = np.finfo(np.float32).tiny


def sweep(stride):
    """Evenly spaced bit patterns, so every exponent and NaN; and where something changes."""
    spread = np.arange(0, 2**32, stride, dtype=np.uint32).view(np.float32)
    edges = np.float32([0, 1, 2, 0.5**0.5, 2**0.5, 4, 10, 87.33655, 88.72284, 104, np.inf, 3.4e38])
    near = (edges.view(np.int32)[:, None] + np.int32(range(-64, 65))).view(np.float32).ravel()
    values = np.concatenate([spread, near, -near])
    return values[~((values != 0) & (abs(values) < TINY))]  # Subnormal numbers count as zero.


@pytest.mark.parametrize("stride", [4099, pytest.param(257, marks=pytest.mark.slow)])
@np.errstate(all="ignore")
def test_within_four_units_in_the_last_place(stride, device):
    x, values = kd.placeholder("float32", [None]), sweep(stride)
    fetches = {name: getattr(kd.ops, name)(x) for name in FUNCTIONS}
    for name, got in kd.Session(device=device).run(fetches, {x: values}).items():
        exact = FUNCTIONS[name](values.astype(np.float64))
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite], err_msg=name)
        allowed = np.where(abs(exact) < 4 * TINY, 4 * TINY, 4 * np.spacing(abs(rounded)))
        wrong = finite & ~(abs(got - exact) <= allowed)
        assert not wrong.any(), (name, values[wrong][:5], got[wrong][:5], exact[wrong][:5])
        zero = (exact == 0) & (values == 0)
        assert np.array_equal(np.signbit(got[zero]), np.signbit(exact[zero])), name


ON_CPU = {name: FUNCTIONS[name] for name in ("exp", "expm1", "log", "log1p", "tanh")}
ON_CPU |= {name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "pow")}
ON_CPU |= {f"a{x}": getattr(np, f"arc{x}") for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
ON_CPU["erf"] = lambda x: FUNCTIONS["erf"](x.astype(np.float64))


def operands(dtype):
    """Bases and exponents, made with exact arithmetic so that they are the same everywhere."""
    info, bits = np.finfo(dtype), np.random.PCG64(0).random_raw((4, 4000))
    unit, other = (bits[:2] >> 11) * 2.0**-52 - 1
    tiny = np.ldexp(unit, -(bits[2] % 60).astype(np.int32))
    any_size = np.ldexp(unit, (bits[3] % (2 * info.maxexp)).astype(np.int32) - info.maxexp)
    edges = [0, 0.5, 1, 2, 3, 89.3, 710.4, 2**24 - 1, 2**53 - 1, info.max, np.inf, np.nan]
    # Of all floats and all doubles, these lie closest to a multiple of π / 2.
    edges += [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    edges = [*edges, *(-float(edge) for edge in edges)]
    near_zeros = np.arange(4000) * (np.pi / 2)
    x = [unit, 7 * unit, 750 * unit, tiny, 1 + tiny, any_size, near_zeros]
    y = [900 * other, np.rint(300 * other), 9 * other, other, 600 * other / tiny, other, other]
    pairs = np.meshgrid(edges, edges)
    x, y = (np.append(each, grid).astype(dtype) for each, grid in zip((x, y), pairs, strict=True))
    return np.where(abs(x) < info.tiny, x * 0, x), y


def on_cpu(dtype):
    x, y = (kd.placeholder(dtype, [None]) for _ in range(2))
    fetches = {name: getattr(kd.ops, name)(*(x, y)[: 1 + (name == "pow")]) for name in ON_CPU}
    session = kd.Session(device="cpu")
    assert session.device == "cpu"  # It is `numpy` if the compiler cannot build a kernel.
    return session.run(fetches, dict(zip((x, y), operands(dtype), strict=True)))


def assert_within_four_units(got, exact, name):
    rounded, info = exact.astype(got.dtype), np.finfo(got.dtype)
    finite, zero = np.isfinite(rounded), rounded == 0
    np.testing.assert_array_equal(got[~finite], rounded[~finite], err_msg=name)
    np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(rounded[zero]), err_msg=name)
    unit = np.spacing(np.minimum(abs(rounded), np.nextafter(info.max, 0)))
    allowed = np.where(abs(exact) < info.tiny, info.tiny, 4 * unit)
    wrong = finite & ~(abs(got - exact) <= allowed)
    assert not wrong.any(), (name, np.flatnonzero(wrong)[:5], got[wrong][:5], exact[wrong][:5])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@np.errstate(all="ignore")
@pytest.mark.slow
def test_every_function_on_cpu_is_accurate(dtype):
    x, y = (each.astype(np.longdouble) for each in operands(dtype))
    for name, got in on_cpu(dtype).items():
        assert_within_four_units(got, ON_CPU[name](*(x, y)[: 1 + (name == "pow")]), name)


@np.errstate(all="ignore")
def test_the_portable_functions_are_accurate():
    x = operands("float64")[0]
    assert_within_four_units(portable_math.log1p(x), np.log1p(x.astype(np.longdouble)), "log1p")
    x = x[(abs(x) <= 700) & (x != 0)]
    assert_within_four_units(portable_math.expm1(x), np.expm1(x.astype(np.longdouble)), "expm1")


@pytest.mark.parametrize(("dtype", "digits"), [("float32", 24), ("float64", 53)])
def test_a_power_that_the_type_can_hold_is_exact(dtype, digits):
    cases = [(x, y, x**y) for x in range(-99, 100) for y in range(54) if abs(x**y) <= 2**digits]
    cases += [(2, y, math.ldexp(1, y)) for y in range(-126, 128)]
    cases += [(x * x, 1.5, x**3) for x in range(256)]
    bases, exponents, expected = np.array(cases, dtype).T
    x, y = (kd.placeholder(dtype, [None]) for _ in range(2))
    got = kd.Session(device="cpu").run(x**y, {x: bases, y: exponents})
    np.testing.assert_array_equal(got, expected)


def digest(values):
    """Which NaN comes out is up to the processor."""
    return xxhash.xxh32_hexdigest(np.where(np.isnan(values), np.nan, values).tobytes())


DIGESTS = {
    "exp": "18651bf7 240434dc",
    "expm1": "263826c4 f2c10474",
    "log": "ae1b439f 8eec0f9c",
    "log1p": "9de62db1 ffdb8b18",
    "tanh": "0ceb9a1f b8d97731",
    "sin": "7b084ae6 8cc1c7a2",
    "cos": "801c4cd6 d90a8b89",
    "tan": "a244129c 33fde2f9",
    "sinh": "ba698ed1 e1a5789a",
    "cosh": "3b89a093 f6a213ad",
    "pow": "5236587a 3e196498",
    "asin": "797f7ad8 fc5cf9b6",
    "acos": "4c56dad0 db674f9c",
    "atan": "64b362f6 cc6ec361",
    "asinh": "1ae297f5 a72687d9",
    "acosh": "903abfdd 9a04a6f6",
    "atanh": "6983eaae 4550d4bd",
    "erf": "15bc6258 c914a5a7",
}
BUILDS = [("", "-O1"), ("", "-mno-avx512f"), ("clang", ""), ("clang", "-mno-avx512f")]


@pytest.mark.parametrize(
    ("compiler", "flags"), [("", ""), *(pytest.param(*x, marks=pytest.mark.slow) for x in BUILDS)]
)
@np.errstate(all="ignore")
def test_every_build_on_every_processor_gives_these_bits(compiler, flags, monkeypatch):
    if compiler and not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    if "avx" in flags and platform.machine() != "x86_64":
        pytest.skip("that flag is for x86")
    for variable, value in {"CC": compiler, "KELPDIST_CFLAGS": flags}.items():
        if value:
            monkeypatch.setenv(variable, value)
    if not find_toolchain().check_arithmetic():
        pytest.skip("this processor has no FMA")
    singles, doubles = on_cpu("float32"), on_cpu("float64")
    assert {name: f"{digest(singles[name])} {digest(doubles[name])}" for name in ON_CPU} == DIGESTS


def test_a_constant_gives_the_same_bits_as_a_feed():
    values = np.random.default_rng(0).uniform(0.1, 3, (40, 40))

    def results(x):
        return [kd.exp(x), kd.log(x), kd.tanh(x), kd.sin(x), x**1.7, x @ x, kd.reduce_sum(x, 1)]

    fed = kd.placeholder("float64", values.shape)
    fetches = results(kd.constant(values, "float64")), results(fed)
    for one, other in zip(*kd.Session(device="cpu").run(fetches, {fed: values}), strict=True):
        np.testing.assert_array_equal(one, other)


def test_initial_values_have_these_bits_on_every_processor():
    shape, kinds = (50, 40), kd.initializers
    initializers = kinds.GlorotUniform(1), kinds.HeNormal(2), kinds.RandomUniform(0.1, 0.7, 3)
    values = [each(shape, "float64") for each in initializers]
    for draw in (kd.random_normal, kd.truncated_normal):
        values += [
            kd.Variable(draw(shape, dtype=x, seed=4)).numpy() for x in ("float32", "float64")
        ]
    assert digest(np.array(values)) == "0d2ff2c4"


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_a_cast_to_integers_stops_at_the_limits(device):
    values = [0, -0.9, 2.7, -2.7, 127.5, 255.5, 300, -129, 4e4, 2.0**31, -(2.0**31), 2.0**63, -1e30]
    feeds = {
        kd.placeholder(x, [None]): [*values, np.inf, -np.inf, np.nan] * 9
        for x in ("float32", "float64")
    }
    types = "uint8", "int8", "int16", "int32", "int64"
    for got in kd.Session(device=device).run([kd.cast(x, t) for x in feeds for t in types], feeds):
        low, high = np.iinfo(got.dtype).min, np.iinfo(got.dtype).max
        assert got.tolist() == [*(min(max(int(x), low), high) for x in values), high, low, 0] * 9
