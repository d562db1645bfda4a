"""Every loss against PyTorch, with weights and masks, and on several ranks."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import losses
from kelpdist.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from tests.support.ranks import assert_close, assert_ranks_agree

rng = np.random.default_rng(0)
X, KERNEL, VALUES = rng.normal(size=(7, 2, 3)), rng.normal(size=(3, 4)), rng.normal(size=(7, 2, 4))
CLASSES, SOFT = rng.integers(0, 4, (7, 2)), rng.dirichlet(np.ones(4), (7, 2))
WEIGHTS = {
    "none": None,
    "rows": np.array([0, 0, 0.1, 3, 1, 0.5, 7]),  # Of four ranks, the first has no weight at all.
    "mask": np.arange(2) < np.array([0, 0, 2, 1, 2, 1, 0])[:, None],
}


def each(name, **options):
    def twin(F, y, z):
        return getattr(F, name)(z, y, reduction="none", **options).mean(-1)

    return twin


def classes(smoothing=0.0):
    def twin(F, y, z):
        y = y.movedim(-1, 1) if y.ndim == 3 else y
        return F.cross_entropy(z.movedim(-1, 1), y, reduction="none", label_smoothing=smoothing)

    return twin


def after(activation, loss, hidden=False):
    """A hidden activation is one that the loss cannot see through."""
    return lambda y, z, weights: loss(y, activation(z) * 1 if hidden else activation(z), weights)


def meaned(function, **options):
    return lambda y, z, weights: losses.weighted_mean(function(y, z, **options), weights)


binary, softmax = each("binary_cross_entropy_with_logits"), kd.activations.softmax
Binary, Categorical = losses.BinaryCrossentropy, losses.CategoricalCrossentropy
Sparse = losses.SparseCategoricalCrossentropy
# By name: a function of labels, predictions and weights; the labels; PyTorch's unreduced loss.
CASES = {
    "squared_error": (meaned(losses.squared_error), VALUES, each("mse_loss")),
    "absolute_error": (meaned(losses.absolute_error), VALUES, each("l1_loss")),
    "huber_error": (meaned(losses.huber_error), VALUES, each("huber_loss")),
    "sigmoid_cross_entropy": (meaned(losses.sigmoid_cross_entropy), SOFT, binary),
    "softmax_cross_entropy": (meaned(losses.softmax_cross_entropy), CLASSES, classes()),
    "soft labels": (meaned(losses.softmax_cross_entropy), SOFT, classes()),
    "mse": (losses.get("mse"), VALUES, each("mse_loss")),
    "mae": (losses.get("mae"), VALUES, each("l1_loss")),
    "huber": (losses.Huber(0.7), VALUES, each("huber_loss", delta=0.7)),
    "binary": (after(kd.sigmoid, Binary()), SOFT, binary),
    "binary, hidden": (after(kd.sigmoid, Binary(), hidden=True), SOFT, binary),
    "binary, smoothed": (Binary(True, 0.2), SOFT, lambda F, y, z: binary(F, 0.8 * y + 0.1, z)),
    "categorical": (after(softmax, Categorical()), SOFT, classes()),
    "categorical, hidden": (after(softmax, Categorical(), hidden=True), SOFT, classes()),
    "categorical, smoothed": (Categorical(True, 0.2), SOFT, classes(0.2)),
    "sparse": (after(softmax, Sparse()), CLASSES, classes()),
    "sparse, hidden": (after(softmax, Sparse(), hidden=True), CLASSES, classes()),
    "sparse, from logits": (Sparse(True), CLASSES, classes()),
}


def run(fetches, feeds=None, device="numpy"):
    return kd.Session(device=device).run(fetches, feeds)


def fed(feeds, array):
    if array is None:
        return None
    feeds[x := kd.placeholder(array.dtype, [None, *array.shape[1:]])] = array
    return x


def trained(names, weights, steps, device="numpy"):
    """For each case: the last step's loss and gradient, and the kernel after it."""
    feeds, fetches, kernels = {}, [], [kd.Variable(KERNEL) for _ in names]
    for name, kernel in zip(names, kernels, strict=True):
        loss, labels, _ = CASES[name]
        value = loss(fed(feeds, labels), fed(feeds, X) @ kernel, fed(feeds, weights))
        update = kd.optimizers.SGD(0.25).minimize(value, [kernel])
        fetches.append([value, *kd.gradients(value, kernel), update])
    session = kd.Session(device=device, strict=True)
    results = [session.run(fetches, feeds) for _ in range(steps)][-1]
    return [[*result[:2], kernel.numpy()] for result, kernel in zip(results, kernels, strict=True)]


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("name", CASES)
def test_ten_steps_match_pytorch(name, weights):
    torch = pytest.importorskip("torch")
    _, labels, twin = CASES[name]
    kernel = torch.tensor(KERNEL, requires_grad=True)
    spread = torch.ones(7, 2) * (1 if weights is None else torch.tensor(weights).reshape(7, -1))
    for _ in range(10):
        values = twin(torch.nn.functional, torch.tensor(labels), torch.tensor(X) @ kernel)
        loss = (values * spread).sum() / spread.sum()
        (gradient,) = torch.autograd.grad(loss, kernel)
        kernel.data -= 0.25 * gradient
    expected = [each.detach().numpy() for each in (loss, gradient, kernel)]
    assert_close(trained([name], weights, 10), expected)


@pytest.mark.parametrize(("weights", "ranks"), [("none", 2), ("mask", 3), ("rows", 4)])
def test_ranks_divide_by_the_global_weight(weights, ranks):
    assert_ranks_agree(lambda: trained(CASES, WEIGHTS[weights], 2), [ranks])


def test_devices_agree(device):
    if device == "numpy":
        pytest.skip("it is the reference")
    assert_close(trained(CASES, WEIGHTS["mask"], 2, device), trained(CASES, WEIGHTS["mask"], 2))


def test_reductions():
    labels, predictions, weights = np.zeros((3, 1)), np.array([[1.0], [2], [3]]), [0.1, 0, 2]
    expected = {"sum": 18.1, "mean": 18.1 / 3, "sum_over_batch_size": 18.1 / 3}
    expected |= {"mean_with_sample_weight": 18.1 / 2.1, "none": [0.1, 0, 18], None: [0.1, 0, 18]}
    for reduction, value in expected.items():
        loss = losses.MeanSquaredError(reduction=reduction)
        assert_close(run(loss(labels, predictions, weights)), np.float64(value), 1e-14)
    with pytest.raises(ArgumentError, match="Unknown reduction 'avg'"):
        losses.Huber(reduction="avg")


def test_a_mask_hides_what_is_not_finite_and_may_hide_everything():
    values = kd.constant([np.nan, np.inf, 3.0])
    assert run(losses.weighted_mean(values, [False, False, True])) == 3
    assert np.isnan(run(losses.weighted_mean(values, [1, 0, 1])))
    nothing = losses.weighted_mean(values, [0, 0, 0])
    assert not np.hstack(run([nothing, *kd.gradients(nothing, values)])).any()


def test_slopes_at_kinks(device):
    z, zeros = kd.placeholder("float32", [5]), np.zeros(5)
    values = losses.absolute_error(zeros, z), losses.huber_error(zeros, z, 2.0)
    values += (losses.sigmoid_cross_entropy([0, 1, 0.5, 0, 1], z - kd.stop_gradient(z)),)
    got = run([kd.gradients(each, z)[0] for each in values], {z: [-3, -2, 0, 2, 3]}, device)
    assert np.array_equal(got, [[-1, -1, 0, 1, 1], [-2, -2, 0, 2, 2], [0.5, -0.5, 0, 0.5, -0.5]])


def test_extreme_logits(device):
    z, one_hot = kd.placeholder("float32", [2, 2]), np.array([[1.0, 0], [1, 0]])
    by_row = [
        losses.softmax_cross_entropy([0, 0], z),
        losses.softmax_cross_entropy(one_hot, z),
        Sparse().call([0, 0], kd.layers.Softmax()(z)),
        Categorical().call(one_hot, kd.layers.Activation("softmax")(z)),
        kd.reduce_sum(losses.sigmoid_cross_entropy(one_hot, z), -1),
        2 * Binary().call(one_hot, kd.sigmoid(z)),
    ]
    fetches = [[loss, *kd.gradients(loss, z)] for loss in by_row]
    for loss, slope in run(fetches, {z: [[1e4, -1e4], [-1e4, 1e4]]}, device):
        assert (loss.tolist(), slope.tolist()) == ([0, 2e4], [[0, 0], [-1, 1]])
    for loss, slope in run(fetches, {z: [[3, -np.inf]] * 2}, device)[:4]:
        assert not loss.any() and not slope.any()


def test_probabilities_of_0_and_1_are_clipped():
    p = kd.constant([[0.0, 1.0]], "float64")
    for loss in Binary()([[1, 0]], p), Categorical()([[1, 0]], p), Sparse()([0], p):
        value, slope = run([loss, *kd.gradients(loss, p)])
        assert value == pytest.approx(-np.log(1e-7)) and np.isfinite(slope).all()


ELEMENTWISE = "squared_error", "absolute_error", "huber_error", "sigmoid_cross_entropy"


@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.parametrize("shapes", [((3,), (3, 1)), ((3, 1), (3,)), ((1, 2), (3, 2))])
def test_functions_never_broadcast(name, shapes):
    arrays = [np.ones(shape, "float32") for shape in shapes]
    with pytest.raises(ShapeError, match=r"test_losses\.py.*labels have the shape"):
        getattr(losses, name)(*arrays)
    unknown = [kd.placeholder("float32") for _ in arrays]
    with pytest.raises(ShapeError, match="must be the same"):
        run(getattr(losses, name)(*unknown), dict(zip(unknown, arrays, strict=True)))


@pytest.mark.parametrize("name", ["mse", "mae", "huber", "binary_crossentropy"])
def test_classes_pair_a_column_with_a_row(name):
    loss, labels, p = losses.get(name), np.array([0.0, 1, 1]), np.array([0.2, 0.5, 0.9])
    expected = run(loss(labels[:, None], p[:, None], [1, 2, 3]))
    for pair in (labels, p[:, None]), (labels[:, None], p), (labels, p):
        assert run(loss(*pair, [[1], [2], [3]])) == expected
    with pytest.raises(ShapeError, match=r"\(3,\).*\(3, 3\)"):
        loss(labels, np.ones((3, 3)))


def test_bad_labels_and_weights():
    logits = np.zeros((3, 4), "float32")
    assert run(Sparse(True)([[0], [1], [3]], logits)) == pytest.approx(np.log(4))
    with pytest.raises(DTypeError, match="labels must be integers"):
        Sparse(True)([0, 1, 0.5], logits)
    for label in -1, 4:
        with pytest.raises(OutOfRangeError):
            run(losses.softmax_cross_entropy([0, 1, label], logits))
    for labels, scores in ([0], logits), ([0, 1, 2], np.zeros((3, 3, 4))):
        with pytest.raises(ShapeError):
            run(losses.softmax_cross_entropy(labels, scores))
    with pytest.raises(ShapeError, match="use categorical_crossentropy"):
        Sparse()(logits, logits)
    with pytest.raises(ShapeError, match=r"\(3,\).*\(3, 4\)"):
        Categorical()([0, 1, 2], logits)
    with pytest.raises(ShapeError, match=r"weights of shape \(4,\)"):
        losses.get("mse")(logits, logits, np.ones(4))
