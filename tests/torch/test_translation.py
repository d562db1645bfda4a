"""Translated graphs match PyTorch at any size, reach the fast kernels, and split by rows."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.graph.traversal import topological

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402

from tests.cases.torch_patterns import PATTERNS, Quantize, floats  # noqa: E402
from tests.torch.comparison import Refused, Translated, as_array  # noqa: E402

MARKS = {
    **{name: [] for name in ("temporal", "spelled_attention", "picking")},
    "time_major_transformer": [pytest.mark.slow, pytest.mark.very_slow],
}
NAMES = [pytest.param(name, marks=MARKS.get(name, pytest.mark.slow)) for name in PATTERNS]


def translated(name):
    torch.manual_seed(0)
    first, second = PATTERNS[name].batch(6, 7), PATTERNS[name].batch(12, 9)
    open_axes = [
        [axis for axis in range(x.ndim) if x.shape[axis] != y.shape[axis]]
        for x, y in zip(first, second, strict=True)
    ]
    return Translated(PATTERNS[name].make(), first, open_axes), first, second


def explained(graph, batch):
    fetches, feeds, _ = graph.request(batch)
    return kd.Session(graph=graph.graph, device="cpu").explain(fetches, feeds, ranks=3)


@pytest.mark.parametrize("name", NAMES)
def test_one_graph_serves_all_sizes_and_stays_split(name):
    graph, first, second = translated(name)
    assert set(PATTERNS[name].reaches) <= {x.primitive.name for x in topological(graph.outputs)}
    graph.check(first)
    assert graph.holds_for(second)
    graph.check(second)
    assert explained(graph, second).partition("What cannot be split:")[2].strip() == "nothing"


def test_tensordot_broadcasts_a_summed_axis():
    batch = floats(5, 3, 2), floats(1, 2, 4)
    Translated(lambda x, y: torch.tensordot(x, y, 2), batch, [[0], []]).check(batch)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x, mask: x[mask].softmax(0).sum(),
        lambda x, mask: x[mask].max(),
        lambda x, mask: x[mask][0],
        lambda x, mask: x[mask].view(-1, 2).sum(),
        lambda x, mask: x.sum() / len(x[mask]),
        lambda x, mask: (x[mask] * x).sum(),
        lambda x, mask: (x[mask] * x[mask].sum(1)).sum(),
        lambda x, mask: (x[mask] + x[~mask]).sum(),
        lambda x, mask: (x[mask] + x[mask.logical_not_()]).sum(),
        lambda x, mask: F.linear(x[mask].sum(1), x),
    ],
)
def test_selected_rows_cannot_be_taken_for_all(misuse):
    with pytest.raises(Refused, match=r"depends on the data|different masks"):
        Translated(misuse, [floats(4, 4), torch.arange(4) > 1])


@pytest.mark.parametrize("ends", [[3, 6, 9, 11], [0, 0, 11, 11], [1, 2, 3, 11], [4, 4, 5, 8]])
def test_each_expert_multiplies_its_own_rows(ends):
    pytest.importorskip("transformers.integrations.moe")
    batch = floats(11, 3), floats(4, 3, 2), torch.tensor(ends)
    Translated(torch.ops.transformers.grouped_mm_fallback, batch, [[0], [], []]).check(batch)


def test_looked_up_rows_shrink_to_the_largest_norm():
    def function(table, ids):
        table = table.clone()
        return F.embedding(ids, table, max_norm=1.0), table

    batch = floats(6, 3), torch.tensor([[0, 4], [4, 2]])
    Translated(function, batch).check(batch)


def test_the_tails_of_the_normal_distribution_do_not_round_to_zero():
    x = torch.linspace(-8, 20, 57, dtype=torch.float64, requires_grad=True)
    Translated(lambda x: (x.erfc().log(), torch.special.log_ndtr(-x)), [x]).check([x])


def test_many_points_are_compared_by_a_product():
    batch = floats(30, 3), floats(4, 3)
    graph = Translated(lambda x, y: (-torch.cdist(x, y)).fill_diagonal_(0), batch, [[0], []])
    assert max(x.ndim for x in topological(graph.outputs)) == 2
    graph.check(batch)


def test_a_custom_gradient_is_neither_stored_nor_differentiated():
    total, scale = torch.zeros(3, dtype=torch.float64), floats(3)

    class Counting(torch.autograd.Function):
        forward = staticmethod(lambda x: x + 1)
        setup_context = staticmethod(lambda *_: None)
        backward = staticmethod(lambda _, gradient: total.add_(gradient))

    with pytest.raises(Refused, match="backward stores"):
        Translated(Counting.apply, [floats(3)])
    with pytest.raises(Refused, match="grad through an autograd"):
        Translated(
            lambda x: torch.autograd.grad(Quantize.apply(x, scale, 1)[0].sum(), x), [floats(3)]
        )


def test_an_associative_scan_runs_step_by_step():
    def function(x):
        from torch._higher_order_ops.associative_scan import associative_scan

        if not torch.compiler.is_compiling():
            return x.flip(1).cumsum(1).flip(1), x[:, -1:].expand_as(x)
        return associative_scan(lambda a, b: (a[0] + b[0], a[1]), (x, x), 1, reverse=True)

    x = floats(2, 5)
    Translated(function, [x]).check([x])


def test_channels_stay_last_between_convolutions():
    graph, _, _ = translated("convolutional")
    computed = [x for x in topological(graph.outputs) if x.primitive.name != "shape"]
    moves = [x for user in computed for x in user.inputs if x.primitive.name == "transpose"]
    # Only the input is moved: padded for the first convolution, and as it is for the concat.
    assert [x.inputs[0].sizes[1] for x in moves if x.sizes[0] is None] == [4, 4]


def test_a_size_that_a_rule_needs_as_a_number_becomes_a_guard():
    x = floats(3, 2, 5, 5)
    graph = Translated(lambda x: F.avg_pool2d(x, 2, ceil_mode=True), [x], [(0, 2, 3)])
    assert graph.holds_for([floats(4, 2, 5, 5)])
    assert not graph.holds_for([floats(3, 2, 6, 5)])
    graph.check([floats(4, 2, 5, 5)])


def test_types_are_promoted_as_in_pytorch():
    def function(counts, flags, x):
        wide = torch.tensor(2.0, dtype=torch.float64)
        return (
            counts / 2,
            counts * 0.5,
            flags + flags,
            flags.sum(),
            x * wide,
            counts > 1.5,
            counts & 2,
        )

    arguments = [torch.arange(4, dtype=torch.int32), torch.arange(4) > 1, torch.rand(4)]
    Translated(function, arguments).check(arguments)


@pytest.mark.parametrize("rate", [0.25, 1.0])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    def function(x):
        weights = F.dropout((x @ x.mT * 0).softmax(-1), rate)
        return F.dropout(x, rate), F.dropout2d(x, rate), weights @ x

    x = torch.ones(40, 40, 4, 4)
    graph = Translated(function, [x])
    session = kd.Session(graph=graph.graph, device="numpy")
    elements, channels, attended = session.run(graph.outputs, {graph.inputs[0]: x.numpy()})
    assert (channels == channels[:, :, :1, :1]).all()
    assert (elements == 0).mean() == pytest.approx(rate, abs=0.02)
    assert (channels == 0).mean() == pytest.approx(rate, abs=0.05)
    assert (attended == 0).mean() == pytest.approx(rate**4, abs=0.005)
    for y in (elements, channels, attended):
        assert y.mean() == pytest.approx(float(rate < 1), abs=0.06)


def test_all_who_read_dropped_weights_see_the_same_draws():
    def function(x):
        weights = F.dropout((x @ x.mT).softmax(-1), 0.5)
        return weights @ x, weights

    x = torch.rand(3, 4, 5)
    graph = Translated(function, [x])
    session = kd.Session(graph=graph.graph, device="numpy")
    attended, weights = session.run(graph.outputs, {graph.inputs[0]: x.numpy()})
    np.testing.assert_allclose(attended, weights @ x.numpy(), rtol=1e-5)


def test_draws_are_distributed_as_pytorch_s():
    def function(x):
        weights = x[:, None] * torch.tensor([1.0, 0.0, 2.0, 5.0])
        return (
            *(torch.rand_like(x), torch.randn(x.shape), torch.normal(x, 2.0), x.bernoulli()),
            *(torch.empty_like(x).uniform_(-1, 3), torch.empty_like(x).normal_(1, 2)),
            *(torch.empty_like(x).bernoulli_(0.8), torch.empty_like(x).exponential_(2)),
            *(
                torch.randint(2, 7, x.shape),
                torch.randint_like(x, 5),
                F.alpha_dropout(x, 0.3, True),
            ),
            *(weights.multinomial(1), weights.multinomial(2)[:, 1], torch.randperm(len(x))),
        )

    torch.manual_seed(0)
    x = torch.full((20_000,), 0.3)
    graph = Translated(function, [x])
    session = kd.Session(graph=graph.graph, device="numpy")
    found = session.run(graph.outputs, {graph.inputs[0]: x.numpy()})
    for at, (ours, theirs) in enumerate(zip(found, map(as_array, function(x)), strict=True)):
        margin = 0.05 * float(theirs.std())
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), at
        assert (ours.mean(), ours.std()) == pytest.approx(
            (theirs.mean(), theirs.std()), abs=margin
        ), at


def test_every_unsupported_op_is_named():
    def function(x):
        rows = F.embedding(torch.arange(2), x.erfinv(), scale_grad_by_freq=True)
        return torch.linalg.qr(rows).R.half(), torch.fft.fft(x).tan()

    with pytest.raises(Refused) as caught:
        Translated(function, [torch.rand(3, 3)])
    for reason in (
        "the op aten.erfinv",
        "aten.embedding with scale_grad_by_freq=True",
        "the op aten.linalg_qr",
        "the type torch.float16",
        "for complex numbers",
    ):
        assert reason in str(caught.value)
