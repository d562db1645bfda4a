"""On PyTorch's own samples, an op gives PyTorch's values and gradients, or else is refused."""

import math

import pytest

import kelpdist as kd

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from kelpdist.torch.rules import RULES, Rule  # noqa: E402
from tests.torch.comparison import Refused, Translated  # noqa: E402

# PyTorch's table of ops takes seconds to load, so each test imports it for itself.
pytestmark = pytest.mark.slow

# One or two for each file of rules, and some that are decomposed.
SOME = [
    *("add", "div.floor_rounding", "where", "pow", "maximum", "reshape", "expand", "cat"),
    *("slice_scatter", "diagonal", "full_like", "__getitem__", "gather", "index_put"),
    *("scatter_reduce.amax", "var", "max.reduction_with_dim", "topk", "matmul", "einsum"),
    *("fft.irfft2", "lgamma", "lerp", "renorm"),
]
SOME += [
    f"nn.functional.{name}"
    for name in (
        *("gelu", "softmin", "embedding_bag", "conv2d", "conv_transpose1d", "max_pool2d"),
        *("adaptive_avg_pool2d", "interpolate.bilinear", "pad.reflect", "batch_norm"),
        *(
            "group_norm",
            "cross_entropy",
            "scaled_dot_product_attention",
            "huber_loss",
            "grid_sample",
            "ctc_loss",
        ),
    )
]
# Among equal elements, PyTorch leaves open whose position these give. Integers have many.
ANY_OF_EQUALS = {"argsort", "kthvalue", "median", "sort", "topk"}
# Here PyTorch's own gradient is off in the fourth digit, so it is compared with float64's below.
INEXACT = {("logcumsumexp", torch.float32)}


@pytest.mark.parametrize("name", SOME)
def test_op(name):
    from tests.torch import opinfo

    for sample in opinfo.samples_of(opinfo.OPS[name], torch.float64, most=3):
        opinfo.check_sample(opinfo.OPS[name], sample)


def test_logcumsumexp_keeps_its_digits_beside_a_large_element():
    from tests.torch import opinfo

    op = opinfo.OPS["logcumsumexp"]
    for sample in opinfo.samples_of(op, torch.float32):
        x = sample.input.detach().requires_grad_()
        translated = Translated(lambda x, sample=sample: op(x, *sample.args), [x])
        translated.function = lambda x, sample=sample: op(x.double(), *sample.args).float()
        translated.check([x])
    edges = torch.tensor([[-math.inf, -math.inf, 1], [2, math.inf, math.inf], [0, math.nan, 1]])
    Translated(lambda x: op(x, 1), [edges]).check([edges])


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (lambda call, x: kd.sin(x) * 1.0001, "result"),
        (lambda call, x: kd.stop_gradient(kd.sin(x) - x) + x, "gradient"),
    ],
)
def test_a_wrong_rule_is_noticed(rule, complaint, monkeypatch):
    from tests.torch import opinfo

    monkeypatch.setitem(RULES, "aten.sin.default", Rule(rule))
    op = opinfo.OPS["sin"]
    with pytest.raises(AssertionError, match=complaint):
        opinfo.check_sample(op, opinfo.samples_of(op, torch.float64)[0])


@pytest.mark.very_slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("dtype", "most", "is_open", "fewest"),
    [
        ("float64", 30, False, 480),
        ("float32", 2, True, 480),
        ("int64", 3, False, 360),
        ("bool", 3, False, 250),
        ("complex128", 3, False, 230),
    ],
)
def test_no_op_is_wrong_and_most_pass(dtype, most, is_open, fewest):
    """An op passes if none of its samples is refused, and its values could be compared."""
    from tests.torch import opinfo

    dtype, passed, wrong = getattr(torch, dtype), [], {}
    for name, op in opinfo.OPS.items():
        is_ambiguous = name in ANY_OF_EQUALS and not dtype.is_floating_point
        if is_ambiguous or (name, dtype) in INEXACT or dtype not in op.supported_dtypes("cpu"):
            continue
        compared, is_refused = [], False
        for sample in opinfo.samples_of(op, dtype, most):
            try:
                compared.append(opinfo.check_sample(op, sample, is_open))
            except Refused:
                is_refused = True
            except AssertionError as error:
                wrong[name] = f"{sample.summary()}: {' '.join(str(error).split())[:300]}"
        if any(compared) and not is_refused:
            passed.append(name)
    print(f"{len(passed)} ops pass in {dtype}.")
    assert not wrong
    assert len(passed) >= fewest
