"""Convolution and pooling on `cpu` give the same bits on any ranks, threads and vector width."""

import itertools
import platform
import shutil

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.native import open_cpu
from kelpdist.compiler.convolution.geometry import WEIGHTS, geometry_of
from kelpdist.compiler.convolution.methods import best_method
from kelpdist.compiler.plan import Call
from kelpdist.graph.sum_tree import SumTree, halves
from kelpdist.ops.convolution import convolve_to_kernel_p
from tests.backends.native.test_convolution import METHODS, WAYS, convolved, draw, exactly
from tests.support import spatial
from tests.support.plans import last_plan_of
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree
from tests.support.same_bits import Layout, assert_same_bits

# These have leaves of several blocks, kernels of several pieces, or tiles along one axis.
LARGE = {
    "winograd, long": ((5, 45, 50, 17), (3, 3, 17, 19), (1, 1), "same", (1, 1)),
    "winograd, wide": ((7, 4, 4, 200), (3, 3, 200, 150), (1, 1), "same", (1, 1)),
    "winograd, flat": ((5, 1, 300, 64), (1, 3, 64, 70), (1, 1), "same", (1, 1)),
    "fourier, long": ((5, 50, 45, 18), (7, 7, 18, 33), (1, 1), "valid", (1, 1)),
    "direct, long": ((5, 60, 41, 2), (3, 3, 2, 5), (1, 1), "same", (1, 1)),
}
CASES = WAYS | LARGE
DTYPES = ["float32", pytest.param("float64", marks=pytest.mark.very_slow)]


def kernel_gradient(case, x, g, tree):
    _, kernel, strides, padding, dilations = CASES[case]
    margins = tuple(spatial.margins(x.shape[1:3], kernel[:2], strides, padding, dilations))
    geometry = {"strides": strides, "padding": margins, "dilations": dilations}
    with kd.Graph().as_default():
        # With known sizes there is no batch, so the compiler leaves the tree as it is.
        fed = [kd.placeholder(each.dtype, each.shape) for each in (x, g)]
        gradient = convolve_to_kernel_p(*fed, shape=kernel, tree=tree, **geometry)
        method = best_method(geometry_of(WEIGHTS, [x.shape, kernel, g.shape], geometry))
        assert method is METHODS.get(case.split(",")[0])
        return kd.Session(device="cpu").run(gradient, dict(zip(fed, (x, g), strict=True)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES)
def test_the_gradient_of_a_kernel_is_the_sum_of_its_halves(case, dtype, threads):
    rng = np.random.default_rng(8)
    for rows, leaf, images_a_row in (5, 1, 1), (7, 2, 1), (3, 2, 2):
        images, *rest = CASES[case]
        arrays = draw(rng, (rows * images_a_row, *images[1:]), *rest)
        x, _, g = (each.astype(dtype) for each in arrays)
        threads(1)
        sums = []
        for half in halves(range(rows)):
            own = slice(half.start * images_a_row, half.stop * images_a_row)
            sums.append(kernel_gradient(case, x[own], g[own], SumTree(len(half), leaf)))
        for count in (1, 2, 3):
            threads(count)
            assert_identical(kernel_gradient(case, x, g, SumTree(rows, leaf)), sums[0] + sums[1])
    assert_close(sums[0] + sums[1], exactly(arrays, rest[1:], dtype=dtype)[2])


@pytest.mark.parametrize("case", ["framed", "depthwise", "winograd", "winograd, wide", "fourier"])
def test_ranks_change_no_bit(case):
    images, kernel, strides, padding, dilations = CASES[case]
    arrays = draw(np.random.default_rng(9), (11, *images[1:]), *CASES[case][1:])

    def program():
        x, g = (kd.placeholder("float32", [None, *each.shape[1:]]) for each in arrays[::2])
        w = kd.placeholder("float32", kernel)
        y = kd.conv2d(x, w, strides, padding, dilations=dilations)
        feeds = dict(zip((x, w, g), arrays, strict=True))
        return kd.Session(device="cpu").run([y, *kd.gradients(y, [x, w], g)], feeds)

    assert_ranks_agree(program, sizes=(2, 5))


@pytest.mark.parametrize("case", ["winograd", "fourier"])
def test_images_beyond_one_block_do_not_depend_on_their_batch(case, threads):
    size, window = {"winograd": (8, 3), "fourier": (14, 5)}[case]
    x, w, g = draw(np.random.default_rng(12), (50, size, size, 140), (window, window, 140, 100))
    threads(2)
    whole = convolved([x, w, g])
    threads(3)
    assert_identical(convolved([x[-2:], w, g[-2:]])[:2], [each[-2:] for each in whole[:2]])


@pytest.mark.parametrize(("size", "window"), [(8, 3), (14, 5)])
def test_more_threads_than_a_small_kernel_has_pieces_change_no_bit(size, window, threads):
    arrays = draw(np.random.default_rng(13), (8, size, size, 19), (window, window, 19, 70))
    threads(1)
    expected = convolved(arrays)
    threads(48)
    assert_identical(convolved(arrays), expected)


def pooled(dtype):
    """Ties, zeros of both signs, and channel counts on both sides of each vector width."""
    rng, fetches, feeds = np.random.default_rng(10), [], {}
    with kd.Graph().as_default():
        for channels in (3, 5, 11, 21):
            for pool, window in (kd.max_pool, 2), (kd.avg_pool, 2), (kd.max_pool, 3):
                x, g = (kd.placeholder(dtype, (3, n, n, channels)) for n in (7, 4))
                y = pool(x, window, 2, "same")
                fetches += [y, *kd.gradients(y, [x], g)]
                for each in (x, g):
                    values = rng.standard_normal(each.shape)
                    feeds[each] = values * (rng.random(each.shape) < 0.4)
        return kd.Session(device="cpu").run(fetches, feeds)


def bits_of_all_methods(dtype):
    results = pooled(dtype)
    for shapes in CASES.values():
        results += convolved(draw(np.random.default_rng(11), *shapes), shapes[2:], dtype=dtype)
    return results


# Each build takes a while. With no width, it is the processor's own.
BUILDS = itertools.product([("cc", 32), ("cc", 16), ("clang", None)], ["float32", "float64"])


@pytest.mark.parametrize(
    ("compiler", "width", "dtype"),
    [
        pytest.param(*build, dtype, marks=pytest.mark.very_slow if number else pytest.mark.slow)
        for number, (build, dtype) in enumerate(BUILDS)
    ],
)
def test_vector_widths_and_compilers_change_no_bit(compiler, width, dtype, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    if "without FMA" in open_cpu().arithmetic() or (width == 32 and platform.machine() != "x86_64"):
        pytest.skip("this processor lacks FMA, or such vectors")
    usual = bits_of_all_methods(dtype)
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("KELPDIST_CFLAGS", f"-DVECTOR_BYTES={width}" if width else "")
    assert_identical(bits_of_all_methods(dtype), usual)


@pytest.mark.slow
def test_ranks_share_a_kernels_gradient_by_the_direct_method_too(monkeypatch):
    monkeypatch.setenv("KELPDIST_CONVOLUTION", "direct")
    x, w, _ = draw(np.random.default_rng(14), (4, 4, 4, 200), (3, 3, 200, 150))

    def program():
        images, kernel = kd.placeholder("float32", [None, *x.shape[1:]]), kd.Variable(w)
        loss = kd.reduce_mean(kd.square(kd.conv2d(images, kernel, 1, "same")))
        kd.Session(device="cpu").run(kd.optimizers.SGD(1.0).minimize(loss), {images: x})
        return kernel.numpy()

    assert_ranks_agree(program, sizes=(2, 4, 6))


@pytest.mark.slow
def test_a_few_volumes_are_shared_out_and_keep_their_bits():
    def program():
        with kd.Graph().as_default():
            x = kd.placeholder("float32", [None, None, 8, 8, 16])
            y = kd.layers.MaxPooling3D()(kd.layers.Conv3D(16, 3, padding="same")(x))
            y = kd.layers.Conv3DTranspose(3, 3, 2)(kd.layers.Conv3D(40, 3, padding="same")(y))
            loss = kd.reduce_mean(y * y)
            step, rng = kd.optimizers.Adam().minimize(loss), np.random.default_rng(0)
            session = kd.Session(device="cpu", strict=True)
            sizes = [(2, 4), (3, 6), (4, 5), (5, 8), (3, 9)]
            feeds = ({x: rng.normal(size=(*each, 8, 8, 16))} for each in sizes)
            losses = [session.run([step, loss], each)[1] for each in feeds]
            return {"losses": losses, "weights": session.run(kd.trainable_variables())}

    assert_same_bits(program, [Layout("00", threads=2), Layout("011")])


# Volumes, kernel, strides and dilations along the depth, and how many convolutions read in place.
UNFOLDED = {
    "winograd": ((3, 4, 9, 8, 17), (3, 3, 3, 17, 16), 1, 1, 3),
    "more filters, dilated": ((2, 5, 8, 8, 16), (3, 3, 3, 16, 40), 1, 2, 3),
    "strided": ((2, 7, 8, 8, 24), (4, 3, 3, 24, 20), 2, 1, 4),
    "fourier": ((2, 3, 20, 20, 16), (2, 7, 7, 16, 16), 1, 1, 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", UNFOLDED)
def test_volumes_that_are_read_in_place_give_the_bits_of_copies(case, monkeypatch):
    shape, kernel, stride, dilation, in_place = UNFOLDED[case]
    rng = np.random.default_rng(0)
    volumes = rng.normal(size=shape)
    volumes[0, :3, :6], volumes[1, 1, 2:] = 0, 0  # Windows of zeros, in all slices or in one.
    x, w = kd.placeholder("float32", [None, *shape[1:]]), kd.placeholder("float32", kernel)
    y = kd.conv3d(x, w, (stride, 1, 1), "SAME", dilations=(dilation, 1, 1))
    fetches, feeds = [y, *kd.gradients(y * y, [x, w])], {x: volumes, w: rng.normal(size=kernel)}

    got = (session := kd.Session(device="cpu")).run(fetches, feeds)
    calls = (step for step in last_plan_of(session).steps if isinstance(step, Call))
    assert sum("unfolds" in step.node.attrs for step in calls) == in_place
    assert_close(got, kd.Session(device="numpy").run(fetches, feeds))
    monkeypatch.setattr("kelpdist.compiler.convolution.volumes._reading_in_place", lambda _: None)
    assert_identical(kd.Session(device="cpu").run(fetches, feeds), got)


@pytest.mark.slow
@pytest.mark.parametrize("convolution", ["auto", "direct"])
def test_volumes_in_a_rollout_that_is_recomputed(convolution, monkeypatch):
    monkeypatch.setenv("KELPDIST_CONVOLUTION", convolution)
    rng = np.random.default_rng(0)
    x = kd.placeholder("float32", [None, 3, 8, 8, 16])
    w = kd.Variable(rng.normal(0, 0.05, (3, 3, 3, 16, 16)), dtype="float32")

    def advance(state):
        return kd.tanh(kd.conv3d(state, w, 1, "SAME"))

    states = kd.scan(lambda state, _: advance(state), kd.range(3), kd.recompute(advance)(x))
    fetches, feeds = kd.gradients(states, [x, w]), {x: rng.normal(size=(2, *x.shape[1:]))}
    got, expected = (kd.Session(device=name).run(fetches, feeds) for name in ("cpu", "numpy"))
    assert_close(got, expected)
