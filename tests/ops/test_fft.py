"""Fourier transforms against numpy's, for lengths that take each algorithm, and with bad input."""

import math

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import ArgumentError, DTypeError, ShapeError
from kelpdist.graph.portable_math import roots_of_unity
from tests.support import plans
from tests.support.ranks import assert_close, assert_identical
from tests.support.same_bits import Layout, assert_same_bits

# One product; powers of two; a large radix; primes, alone, doubled and squared.
LENGTHS = [1, 2, 7, 64, 128, 256, 4096, 1000, 67 * 71, 131, 1009, 2 * 257, 131**2]


def parts(z):
    return [z.real, z.imag]


@pytest.mark.parametrize("length", LENGTHS)
def test_any_length(length):
    x, y = np.random.default_rng(length).normal(size=(2, 2, length, 3))
    a, b = (kd.placeholder("float64", [None, None, 3]) for _ in range(2))
    half = (each[:, : length // 2 + 1] for each in (a, b))
    fetches = [kd.fft.rfftn(a, 1), kd.fft.irfftn(*half, 1, length), kd.fft.fftn(a, b, 1)]
    got = kd.Session(device="numpy").run([*fetches, kd.fft.ifftn(a, b, 1)], {a: x, b: y})
    z = x + 1j * y
    expected = [parts(np.fft.rfft(x, axis=1)), np.fft.irfft(z, length, 1)]
    assert_close(
        got, [*expected, parts(np.fft.fft(z, axis=1)), parts(np.fft.ifft(z, axis=1))], 1e-13
    )


@pytest.mark.on_opencl
def test_a_long_transform_is_accurate_in_float32(device):
    signals = [np.random.default_rng(n).normal(size=(3, n)).astype("float32") for n in (4096, 1009)]
    fed = [kd.placeholder("float32", [None, None]) for _ in signals]
    fetches = [kd.fft.rfftn(x, -1) for x in fed]
    got = kd.Session(device=device).run(fetches, dict(zip(fed, signals, strict=True)))
    exact = [np.fft.rfft(x.astype("float64")) for x in signals]
    assert_close(got, [parts(z.astype("complex64")) for z in exact], 1e-6)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (3, 1), (-4, -2), (2, 0, 3)])
def test_axes_in_any_order(axes, norm):
    x = np.random.default_rng(0).normal(size=(3, 4, 5, 6))
    spectrum, sizes = kd.fft.rfftn(x, axes, norm=norm), [x.shape[axis] for axis in axes]
    again = kd.fft.irfftn(*spectrum, axes, sizes, norm=norm)
    expected = np.fft.rfftn(x, axes=axes, norm=norm)
    assert (spectrum[0].shape, again.shape) == (expected.shape, x.shape)
    assert_close(kd.Session(device="numpy").run([spectrum, again]), [parts(expected), x])


@pytest.mark.parametrize(("length", "modes"), [(8, 4), (300, 5), (300, 70)])
def test_modes_are_the_lowest_frequencies(length, modes):
    x = np.random.default_rng(0).normal(size=(length, length))
    spectrum = kd.fft.rfftn(x, (0, 1), modes=modes)
    smooth = kd.fft.irfftn(*spectrum, (0, 1), length, modes=modes)
    whole = np.fft.rfft2(x)
    whole[modes:-modes] = whole[:, modes:] = 0
    expected = [parts(whole[np.r_[:modes, -modes:0], :modes]), np.fft.irfft2(whole)]
    assert_close(kd.Session(device="numpy").run([spectrum, smooth]), expected)


@pytest.mark.parametrize("length", [2**16, 65_537, 3**10])
def test_the_work_grows_as_n_log_n(length):
    x = kd.placeholder("float32", [None, length])
    plan = plans.plan_of(list(kd.fft.rfftn(x, 1)), {x: np.ones((1, length))}, size=1)
    products = plans.calls_of(plan, "matmul")
    terms = sum(step.outputs[0].size * step.inputs[0].shape[-1] for step in products)
    assert 0 < terms < 250 * length * math.log2(length)


@pytest.mark.slow
@pytest.mark.parametrize("batch_axis", [0, 1])
def test_long_transforms_keep_their_bits(batch_axis):
    def program():
        with kd.Graph().as_default():
            x, axis = kd.placeholder("float32", [None, None], batch_axis=batch_axis), 1 - batch_axis
            real, imag = kd.fft.rfftn(x, axis)
            y = kd.fft.irfftn(real * imag, real, axis, kd.shape(x)[axis])
            session, rng = kd.Session(device="cpu", strict=True), np.random.default_rng(0)
            shapes = [(5, 600), (11, 600), (9, 262), (20, 262), (3, 100)]
            signals = (np.moveaxis(rng.normal(size=shape), 0, batch_axis) for shape in shapes)
            fetches = [y, *kd.gradients(y * y, x)]
            return {each.shape: session.run(fetches, {x: each}) for each in signals}

    assert_same_bits(program, [Layout("001", threads=2)])


def test_roots_of_unity():
    angles = 2 * np.pi * np.arange(-500, 500) / 1000
    expected = [np.cos(angles), np.sin(angles)]
    np.testing.assert_allclose(roots_of_unity(np.arange(-500, 500), 1000), expected, 0, 1e-15)
    assert roots_of_unity(np.arange(4), 4).tolist() == [[1, 0, -1, 0], [0, 1, 0, -1]]


MISTAKES = [
    (lambda x: kd.fft.rfftn(x, 3), "no axis 3"),
    (lambda x: kd.fft.rfftn(x, (1, -2)), "none twice"),
    (lambda x: kd.fft.rfftn(x, None), "at least one axis"),
    (lambda x: kd.fft.rfftn(kd.cast(x, "int32"), 1), "expected floats"),
    (lambda x: kd.fft.rfftn(x[:, :0], 1), "at least one sample"),
    (lambda x: kd.fft.rfftn(x, (1, 2), modes=4), "6 samples, which give at most 3 modes"),
    (lambda x: kd.fft.rfftn(x, (1, 2), modes=[1, 1, 1]), "one for each of the 2 axes"),
    (lambda x: kd.fft.rfftn(x, 1, modes=0), "modes must be a whole number"),
    (lambda x: kd.fft.rfftn(x, 1, norm="orto"), "Did you mean 'ortho'"),
    (lambda x: kd.fft.rfftn(kd.placeholder("float32"), 1), "how many axes"),
    (lambda x: kd.fft.irfftn(x, x, 1, 12), "has 6 frequencies, but must have 7"),
    (lambda x: kd.fft.irfftn(x, x, 1, modes=6), "Pass sizes="),
    (lambda x: kd.fft.irfftn(x, x[:, 1:], 1), r"\(None, 6, 8\).*\(None, 5, 8\)"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((ArgumentError, DTypeError, ShapeError), match=message):
        mistake(kd.placeholder("float32", [None, 6, 8]))


@pytest.mark.on_opencl
def test_bfloat16_rounds_no_transform(device):
    x = kd.placeholder("float32", [None, 12, 131])
    spectrum = kd.fft.rfftn(x, [1, 2])
    fetches = [*spectrum, *kd.gradients(spectrum[0] * spectrum[1], x)]
    feeds = {x: np.random.default_rng(0).normal(size=(2, 12, 131))}
    sessions = (kd.Session(device=device, precision=each) for each in ("bfloat16", "float32"))
    assert_identical(*(session.run(fetches, feeds) for session in sessions))
