"""Convolution and pooling over random geometries, at their edges, and with bad input."""

import itertools

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from kelpdist.graph.primitive import derived_from, evaluate
from tests.support import plans, spatial
from tests.support.ranks import assert_close, assert_ranks_agree

# Images, kernel, strides, padding and dilations that take several frames or pieces of the kernel.
LARGE = [
    ((3, 29, 27, 1), (5, 5, 1, 5), (1, 1), "same", (1, 1)),
    ((2, 45, 41, 2), (3, 3, 2, 3), (1, 2), "same", (1, 1)),
    ((5, 14, 13, 33), (5, 5, 33, 7), (1, 1), "same", (1, 1)),
    ((2, 19, 17, 101), (2, 3, 101, 3), (1, 1), "valid", (1, 1)),
    ((2, 13, 14, 602), (2, 2, 301, 6), (1, 1), [(0, 1), (2, 0)], (1, 2)),
    ((2, 24, 23, 6), (10, 9, 3, 4), (1, 1), "same", (1, 1)),
    ((2, 5, 6, 275), (3, 2, 1, 275), (2, 1), "same", (1, 2)),
    ((1, 1, 2500, 3), (1, 4, 3, 2), (1, 1), [(0, 0), (3, 0)], (1, 1)),
]


def numbers(rng, highest, rank):
    return tuple(rng.integers(1, highest + 1, rank).tolist())


def random_images(rng, spans, margins, channels):
    """The shape of images, as small as the window allows or a little larger, and a padding."""
    padding = ["same", "valid", margins][rng.integers(3)]
    added = {"same": spans, "valid": 0}.get(str(padding), np.sum(margins, 1))
    sizes = np.maximum(np.subtract(spans, added), 1) + rng.integers(0, 9, len(spans))
    return (int(rng.integers(1, 4)), *sizes.tolist(), channels), padding


def random_convolution(rng, rank=2):
    window, strides, dilations = (numbers(rng, highest, rank) for highest in (4, 3, 2))
    groups, depth, each = (int(rng.choice(n)) for n in ([1, 1, 2, 5], [1, 1, 3, 9], [1, 2, 17]))
    spans = [(n - 1) * gap + 1 for n, gap in zip(window, dilations, strict=True)]
    margins = rng.integers(0, 6, (rank, 2)).tolist()
    images, padding = random_images(rng, spans, margins, groups * depth)
    return images, (*window, depth, groups * each), strides, padding, dilations


def assert_like_pytorch(ours, theirs, arrays, dtype):
    """Results and gradients, on both devices, with no size known when the graph is built."""
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    result = theirs(torch, *tensors)
    weights = torch.arange(result.numel()).cos().reshape(result.shape).double()
    expected = [result.detach(), *torch.autograd.grad(result, tensors, weights)]

    fed = [kd.placeholder(dtype, [None] * array.ndim) for array in arrays]
    y = ours(*fed)
    fetches = [y, *kd.gradients(y, fed, weights.numpy().astype(dtype))]
    for device in ("numpy", "cpu"):
        got = kd.Session(device=device).run(fetches, dict(zip(fed, arrays, strict=True)))
        assert_close(got, [each.numpy().astype(dtype) for each in expected])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_convolutions_of_any_geometry(dtype):
    rng = np.random.default_rng(0)
    for images, kernel, *geometry in [*LARGE, *(random_convolution(rng) for _ in range(100))]:
        print(images, kernel, *geometry)
        assert_like_pytorch(
            lambda x, w, g=geometry: kd.conv2d(x, w, *g[:2], dilations=g[2]),
            lambda torch, x, w, g=geometry: spatial.convolution(torch, x, w, *g),
            [rng.normal(size=shape) for shape in (images, kernel)],
            dtype,
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_pooling_of_any_geometry(name, dtype):
    rng = np.random.default_rng(1)
    for number in range(72):
        window, strides = (numbers(rng, 4, 2) if number < 60 else (2, 2) for _ in range(2))
        margins = [rng.integers(0, n, 2).tolist() for n in window]
        images, padding = random_images(rng, window, margins, int(rng.choice([1, 3, 16, 23, 37])))
        print(images, geometry := (window, strides, padding))
        assert_like_pytorch(
            lambda x, g=geometry: getattr(kd, name)(x, *g),
            lambda torch, x, g=geometry: getattr(spatial, name)(torch, x, *g),
            [rng.integers(-3, 3, images).astype(float)],  # With many ties.
            dtype,
        )


def test_convolutions_of_volumes():
    rng = np.random.default_rng(0)
    by_winograd = (2, 5, 9, 8, 16), (3, 3, 3, 16, 24), (1, 1, 1), "same", (1, 1, 1)
    for volumes, kernel, *geometry in [
        by_winograd,
        *(random_convolution(rng, 3) for _ in range(40)),
    ]:
        print(volumes, kernel, *geometry)
        assert_like_pytorch(
            lambda x, w, g=geometry: kd.conv3d(x, w, *g[:2], dilations=g[2]),
            lambda torch, x, w, g=geometry: spatial.convolution(torch, x, w, *g),
            [rng.normal(size=shape) for shape in (volumes, kernel)],
            "float32",
        )


def test_constant_volumes_are_convolved_without_a_plan():
    """As when exporting folds constants."""
    x, w = (np.random.default_rng(0).normal(size=s) for s in [(2, 5, 2, 2, 3), (3, 1, 2, 3, 2)])
    y = kd.conv3d(x, w, (2, 1, 1), "SAME", dilations=(2, 1, 1))
    with derived_from(y):
        folded = evaluate(y.primitive(*y.inputs, **y.attrs))
    assert_close(folded, kd.Session(device="numpy").run(y))


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_pooling_of_volumes(name):
    rng = np.random.default_rng(2)
    for _ in range(12):
        window, strides = numbers(rng, 3, 3), numbers(rng, 3, 3)
        margins = [rng.integers(0, n, 2).tolist() for n in window]
        volumes, padding = random_images(rng, window, margins, 3)
        print(volumes, geometry := (window, strides, padding))
        assert_like_pytorch(
            lambda x, g=geometry: getattr(kd, f"{name}3d")(x, *g),
            lambda torch, x, g=geometry: getattr(spatial, name)(torch, x, *g),
            [rng.integers(-3, 3, volumes).astype(float)],  # With many ties.
            "float32",
        )


@pytest.mark.parametrize("channels", [1, 21])
@pytest.mark.on_opencl
def test_the_first_maximum_or_nan_gets_the_gradient(channels, device):
    nan, inf = np.nan, np.inf
    rows = [[2, 2, 1, 2], [1, nan, nan, 5], [-inf, -inf, -inf, -inf], [0, inf, inf, nan]]
    x = kd.placeholder("float32", [None, 1, 4, channels])
    y = kd.max_pool(x, (1, 3), 1, "SAME")
    images = np.repeat(np.reshape(rows, (4, 1, 4, 1)), channels, 3)
    got = kd.Session(device=device).run([y, *kd.gradients(y, x)], {x: images})
    maxima = [[2] * 4, [nan] * 4, [-inf] * 4, [inf, inf, nan, nan]]
    gradient = [[2, 1, 0, 1], [0, 3, 1, 0], [2, 1, 1, 0], [0, 2, 0, 2]]
    for array, expected in zip(got, (maxima, gradient), strict=True):
        np.testing.assert_array_equal(array[:, 0], np.dstack([expected] * channels))


def test_every_order_of_ties_and_nan_in_a_square_window():
    windows = np.array(list(itertools.product([-np.inf, 1, 2, np.nan], repeat=4)), "float32")
    x = kd.placeholder("float32", [None, 2, 2, 21])
    y = kd.max_pool(x, 2, 2, "VALID")
    images = np.repeat(windows.reshape(-1, 2, 2, 1), 21, 3)
    maxima, gradient = kd.Session(device="cpu").run([y, *kd.gradients(y, x)], {x: images})
    for channel in range(21):
        np.testing.assert_array_equal(maxima[:, 0, 0, channel], windows.max(1))
        firsts = np.eye(4)[windows.argmax(1)]
        np.testing.assert_array_equal(gradient[..., channel].reshape(-1, 4), firsts)


def network(x):
    for layer in (
        layers.ZeroPadding2D(1),
        layers.Conv2D(4, 3, strides=2),
        layers.MaxPooling2D(padding="same"),
        layers.Conv2DTranspose(2, 3, strides=2, padding="same"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.UpSampling2D(),
        layers.AveragePooling2D(),
    ):
        x = layer(x)
    return x


def test_heights_and_widths_may_be_left_open():
    def program():
        x = kd.placeholder("float64", [None, None, None, 3])
        y = network(x)
        assert y.shape == (None, None, None, 2)
        fetches = [y, *kd.gradients(y, [x, *kd.trainable_variables()])]
        session, rng = kd.Session(device="numpy", strict=True), np.random.default_rng(0)
        shapes = [(5, 8, 12, 3), (4, 5, 1, 3), (0, 4, 4, 3)]
        return [session.run(fetches, {x: rng.normal(size=shape)}) for shape in shapes]

    results = assert_ranks_agree(program, sizes=[3])
    assert [each[0].shape for each in results] == [(5, 8, 12, 2), (4, 8, 4, 2), (0, 4, 4, 2)]
    assert not any(gradient.any() for gradient in results[-1])


def test_known_sizes_stay_known():
    assert network(kd.placeholder("uint8", [None, 8, 11, 3])).shape == (None, 8, 12, 2)


@pytest.mark.on_opencl
def test_an_empty_batch_has_zero_gradients(device):
    x, w = kd.placeholder("float32", [None, 4, 4, 1]), kd.Variable(np.ones((2, 2, 1, 3), "float32"))
    y = kd.max_pool(kd.conv2d(x, w, 1, "SAME"), 2, 2, "VALID")
    pooled, gradient = kd.Session(device=device).run(
        [y, *kd.gradients(y, w)], {x: np.ones((0, 4, 4, 1))}
    )
    assert pooled.shape == (0, 2, 2, 3)
    np.testing.assert_array_equal(gradient, np.zeros((2, 2, 1, 3)))


def test_a_training_step_computes_no_needless_convolution():
    x = kd.placeholder("float32", [None, 6, 6, 1])
    y = layers.Conv2D(2, 1)(layers.Conv2D(3, 3)(layers.Conv2D(4, 3)(x)))
    step = kd.optimizers.SGD().minimize(kd.reduce_mean(y * y))
    plan = plans.plan_of([step], {x: np.ones((4, 6, 6, 1))}, size=2)
    names = ("convolve", "convolve_to_kernel", "convolve_to_images", "matmul")
    assert [len(plans.calls_of(plan, name)) for name in names] == [2, 2, 1, 3]
    assert plans.collectives_of(plan) == ["all_reduce"]


KERNEL = np.ones((3, 3, 2, 3), "float32")
MISTAKES = [
    (lambda x: kd.conv2d(x, KERNEL, 1, "SAME"), r"\(None, 5, 6, 4\).*\(3, 3, 2, 3\).*2 groups"),
    (lambda x: kd.conv2d(x[..., :3], KERNEL, 1, "SAME"), r"\(None, 5, 6, 3\).*takes 2 channels"),
    (lambda x: kd.conv2d(x[0], KERNEL, 1, "SAME"), r"\(5, 6, 4\).*batch, height"),
    (lambda x: kd.conv2d(x[..., :2], KERNEL, 1, "VALID", dilations=3), r"\(3, 3\) with the dil"),
    (lambda x: kd.conv2d(x, KERNEL, [2, 1, 1, 1], "SAME"), "strides must be"),
    (lambda x: kd.conv2d(x, KERNEL, 1, "FULL"), "padding must be"),
    (lambda x: kd.conv2d(x, KERNEL, 1, [[0, -1], [0, 0]]), "padding must be"),
    (lambda x: kd.max_pool(kd.cast(x, "int32"), 2, 2, "SAME"), "expected floats"),
    (lambda x: kd.max_pool(x, 0, 1, "SAME"), "ksize must be"),
    (lambda x: kd.avg_pool(x, 2, 1, [[2, 0], [0, 0]]), "would hold no pixel"),
    (lambda x: kd.avg_pool(x, 6, 1, "VALID"), r"\(6, 6\).*\(None, 5, 6, 4\)"),
    (
        lambda x: kd.conv2d_transpose(x[..., :3], KERNEL, [7, 11, 12, 2], 2),
        r"gives \(7, 6, 6, 3\).*got \(None, 5, 6, 3\)",
    ),
    (lambda x: kd.conv3d(x, KERNEL, 1, "SAME"), r"\(None, 5, 6, 4\).*batch, depth, height"),
    (lambda x: kd.conv3d(x, KERNEL, (1, 1), "SAME"), r"strides must be.*depth, height, width"),
    (lambda x: kd.max_pool3d(x, 2, 2, "SAME"), r"expected volumes.*\(None, 5, 6, 4\)"),
    (lambda x: kd.avg_pool3d(x[..., None], 5, 1, "VALID"), r"\(5, 5, 5\).*\(None, 5, 6, 4, 1\)"),
    (lambda x: kd.pad(x, [(1, 1)]), "a pair for each axis"),
    (lambda x: kd.pad(x, [1, 1, 1, 1]), "paddings must be"),
    (lambda x: kd.pad(x, [(0, 0), (5, 0), (0, 0), (0, 0)], "REFLECT"), "size less 1"),
    (lambda x: layers.Conv2D(2, 6)(x), r"'conv2d'.*\(6, 6\).*\(None, 5, 6, 4\)"),
    (lambda x: layers.Conv1D(2, 2)(x), r"'conv1d'.*steps, channels.*\(None, 5, 6, 4\)"),
    (lambda x: layers.Conv3D(2, 2)(x), r"'conv3d'.*depth, height.*\(None, 5, 6, 4\)"),
    (lambda x: layers.Cropping2D(3)(x), r"'cropping2d'.*leaves nothing of \(None, 5, 6, 4\)"),
    (lambda x: layers.Conv2D(3, 2, groups=3)(x), r"'conv2d'.*\(None, 5, 6, 4\) among 3 groups"),
    (
        lambda x: [(layer := layers.Conv2D(2, 2))(x[..., :2]), layer(x)],
        r"'conv2d'.*\(None, None, None, 2\).*\(None, 5, 6, 4\)",
    ),
    (lambda x: layers.MaxPooling1D(7)(x[:, 0]), r"'max_pooling1d'.*\(7,\).*\(None, 6, 4\)"),
    (lambda x: layers.GlobalMaxPooling2D()(x[0]), r"'global_max_pooling2d'.*\(5, 6, 4\)"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_mistake_is_named_with_its_line(mistake, message):
    with pytest.raises((ArgumentError, DTypeError, ShapeError), match=message) as raised:
        mistake(kd.placeholder("float32", [None, 5, 6, 4]))
    assert "test_spatial.py:" in str(raised.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Conv2D(2, (3, 3, 3)), "kernel_size"),
        (lambda: layers.Conv2D(2, 3, padding="causal"), "Unknown padding"),
        (lambda: layers.Conv2D(3, 3, groups=2), "multiple of groups"),
        (lambda: layers.Conv2DTranspose(2, 3, 2, output_padding=2), "smaller than strides"),
        (lambda: layers.Conv3DTranspose(2, 3, groups=2), r"has no argument 'groups'\.$"),
        (lambda: layers.DepthwiseConv2D(3, kernel_initializer="ones"), "has no argument 'kernel_"),
        (lambda: layers.UpSampling2D(interpolation="cubic"), "Unknown interpolation"),
        (lambda: layers.ZeroPadding2D((1, 2, 3)), "top, bottom"),
        (lambda: layers.MaxPooling2D(data_format="channels_first"), "channels to the last axis"),
    ],
)
def test_a_bad_layer_argument_is_named(make, message):
    with pytest.raises(
        UnsupportedError if "last axis" in message else ArgumentError, match=message
    ):
        make()


def test_a_feed_that_is_too_small_is_named():
    x = kd.placeholder("float32", [None, None, None, 1])
    session, feeds = kd.Session(device="numpy"), {x: np.ones((1, 2, 9, 1))}
    with pytest.raises(ShapeError, match=r"'stem/.*test_spatial.py:.*\(3, 3\).*\(1, 2, 9, 1\)"):
        session.run(layers.Conv2D(1, 3, name="stem")(x), feeds)
    with pytest.raises(ShapeError, match=r"test_spatial.py:.*\(1, 2, 9, 1\)"):
        session.run(kd.pad(x, [(0, 0), (0, 2), (0, 0), (0, 0)], "REFLECT"), feeds)
