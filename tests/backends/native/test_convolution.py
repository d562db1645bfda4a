"""Each of the `cpu` device's ways to convolve, against the numpy device in double precision."""

import collections

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.native import open_cpu
from kelpdist.backends.native.conv import dispatch, transformed
from kelpdist.compiler.convolution import methods
from tests.support import spatial
from tests.support.ranks import assert_close, assert_identical

METHODS = {"winograd": methods.WINOGRAD, "fourier": methods.FOURIER}


def convolved(arrays, geometry=((1, 1), "same", (1, 1)), device="cpu", dtype="float32"):
    """From images, kernel and the features' gradient: features, and the other two gradients."""
    with kd.Graph().as_default():
        x, w, g = fed = [kd.placeholder(dtype, array.shape) for array in arrays]
        y = kd.conv2d(x, w, *geometry[:2], dilations=geometry[2])
        feeds = dict(zip(fed, arrays, strict=True))
        return kd.Session(device=device).run([y, *kd.gradients(y, [x, w], g)], feeds)


def exactly(arrays, *geometry, dtype="float32"):
    with np.errstate(invalid="ignore"):
        return [
            each.astype(dtype)
            for each in convolved(arrays, *geometry, device="numpy", dtype="float64")
        ]


def draw(rng, images, kernel, strides=(1, 1), padding="same", dilations=(1, 1)):
    grid = spatial.grid(images[1:3], kernel[:2], strides, padding, dilations)
    shapes = images, kernel, (images[0], *grid, kernel[3])
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.fixture
def choose(monkeypatch):
    """Overrules the comparison of costs, so that small convolutions can stand for large ones."""
    return lambda name: monkeypatch.setattr(dispatch, "best_method", lambda _: METHODS.get(name))


def random_geometry(rng, method):
    window = rng.integers(2, method.widest_window + 1, 2)
    if rng.random() < 0.3:
        window[rng.integers(2)] = 1
    margins = rng.integers(0, window[:, None] + 2, (2, 2))
    padding = ["same", "valid", margins.tolist()][rng.integers(3)]
    sizes = window + rng.integers(0, 2 * method.size, 2)
    channels, filters = rng.permutation([rng.choice([16, 19, 32]), rng.choice([16, 21, 67, 133])])
    shapes = (rng.integers(1, 6), *sizes, channels), (*window, channels, filters)
    return *(tuple(map(int, shape)) for shape in shapes), (1, 1), padding, (1, 1)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
def test_transforms_of_any_geometry_on_any_threads(name, choose, threads, monkeypatch):
    choose(name)
    rng, reached = np.random.default_rng(2), collections.Counter()
    lay_out = transformed._target_memory

    def watch(sizes, blocking, by_tiles, *rest):
        reached.update(
            flat=sizes.points == METHODS[name].flat_points,
            kept=blocking.kept > 1,
            sliced=blocking.slices > 1,
            by_tiles=by_tiles or name == "fourier",
        )
        return lay_out(sizes, blocking, by_tiles, *rest)

    monkeypatch.setattr(transformed, "_target_memory", watch)
    cases = [random_geometry(rng, METHODS[name]) for _ in range(14)]
    cases += [
        ((1, 5, 6, 65), (3, 3, 65, 99), (1, 1), "same", (1, 1)),
        ((3, 4, 1100, 16), (1, 3, 16, 16), (1, 1), "same", (1, 1)),
        ((4, 30, 2, 133), (3, 1, 133, 16), (1, 1), "valid", (1, 1)),
    ]
    for number, (images, kernel, *geometry) in enumerate(cases):
        print(images, kernel, *geometry)
        monkeypatch.setattr(methods, "_BLOCK_BYTES", 1 << (22 if number % 2 else 0))
        arrays = draw(rng, images, kernel, *geometry)
        threads(1)
        alone = convolved(arrays, geometry)
        assert_close(alone, exactly(arrays, geometry), 4e-6)
        threads(3)
        assert_identical(convolved(arrays, geometry), alone)
    assert all(reached.values()), reached


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_transforms_in_double_precision(name, choose):
    choose(name)
    arrays = draw(np.random.default_rng(3), (2, 15, 19, 17), (3, 5, 17, 21))
    assert_close(convolved(arrays, dtype="float64"), exactly(arrays, dtype="float64"), 1e-13)


# Images, kernel, strides, padding and dilations.
WAYS = {
    "framed": ((5, 23, 21, 3), (5, 5, 3, 20), (1, 1), "same", (1, 1)),
    "unframed": ((4, 19, 22, 9), (3, 2, 9, 24), (2, 1), "valid", (1, 2)),
    "wide pixels": ((3, 9, 9, 128), (3, 3, 128, 70), (2, 2), "same", (1, 1)),
    "groups": ((3, 17, 18, 24), (3, 3, 12, 32), (1, 1), "same", (2, 1)),
    "depthwise": ((4, 21, 20, 59), (3, 3, 1, 59), (1, 2), "same", (2, 1)),
    "few channels": ((3, 15, 14, 3), (3, 4, 3, 170), (2, 2), "same", (1, 1)),
    "depthwise, no strides": ((3, 12, 9, 21), (3, 3, 1, 21), (1, 1), "same", (1, 1)),
    "winograd": ((9, 8, 12, 32), (3, 3, 32, 24), (1, 1), "same", (1, 1)),
    "fourier": ((9, 14, 13, 16), (5, 5, 16, 40), (1, 1), "same", (1, 1)),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_image_does_not_depend_on_its_batch_or_the_threads(way, threads, monkeypatch):
    chosen = set()

    def spy(geometry):
        chosen.add(method := methods.best_method(geometry))
        return method

    monkeypatch.setattr(dispatch, "best_method", spy)
    geometry = WAYS[way][2:]
    x, w, g = arrays = draw(np.random.default_rng(4), *WAYS[way])
    threads(1)
    whole = convolved(arrays, geometry)
    assert_close(whole, exactly(arrays, geometry))
    threads(3)
    assert_identical(convolved(arrays, geometry), whole)
    for some in (slice(1, 2), slice(1, None)):
        part = convolved([x[some], w, g[some]], geometry)
        assert_identical(part[:2], [each[some] for each in whole[:2]])
    assert chosen == {METHODS.get(way)}


@pytest.mark.parametrize("way", WAYS)
def test_what_is_not_finite_stays_so(way):
    geometry = WAYS[way][2:]
    for spoiled, value in enumerate([np.inf, -np.inf, np.nan]):
        arrays = draw(np.random.default_rng(5), *WAYS[way])
        arrays[0][1] = 0
        arrays[spoiled][0, 0, 0, 0] = value
        got, expected = convolved(arrays, geometry), exactly(arrays, geometry)
        assert not all(np.isfinite(each).all() for each in expected)
        for ours, exact in zip(got, expected, strict=True):
            assert not np.isfinite(ours[~np.isfinite(exact)]).any()
        if spoiled != 1:
            assert np.isfinite(got[0][1:]).all() and np.isfinite(got[1][1:]).all()


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("size", [14, 23])
def test_zeros_stay_exact(name, size, choose):
    choose(name)
    rng = np.random.default_rng(6)
    x, _, g = arrays = draw(rng, (6, size, size, 20), (5, 5, 20, 17))
    for sparse in (x, g):
        sparse *= (rng.random((6, size, size, 1)) < 0.04) & (rng.random(sparse.shape) < 0.3)
    x[..., 3] = g[..., 5] = 0
    got, expected = convolved(arrays), exactly(arrays)
    assert_close(got, expected)
    noise = [ours[exact == 0] != 0 for ours, exact in zip(got, expected, strict=True)]
    assert all(each.size > 1000 for each in noise)
    assert not noise[0].any() and not noise[1].any()
    assert not got[2][:, :, 3].any() and not got[2][..., 5].any()
    assert noise[2].mean() < 0.01


@pytest.mark.parametrize("way", METHODS)
def test_the_switch_to_direct_convolution_keeps_a_nan_in_its_windows(way, monkeypatch):
    arrays = draw(np.random.default_rng(7), *WAYS[way])
    arrays[0][0, 0, 0, 0] = arrays[2][1, 0, 0, 0] = np.nan
    expected = [np.isnan(each) for each in exactly(arrays)[:2]]
    assert np.isnan(convolved(arrays)[0]).sum() > expected[0].sum()
    usual = open_cpu().arithmetic()
    monkeypatch.setenv("KELPDIST_CONVOLUTION", "direct")
    assert_identical([np.isnan(each) for each in convolved(arrays)[:2]], expected)
    assert open_cpu().arithmetic() != usual


def test_a_misspelled_switch_is_refused(monkeypatch):
    monkeypatch.setenv("KELPDIST_CONVOLUTION", "drect")
    with pytest.raises(kd.errors.DeviceError, match=r"KELPDIST_CONVOLUTION.*'direct'"):
        kd.Session(device="cpu")
