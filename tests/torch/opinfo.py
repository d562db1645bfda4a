"""PyTorch's own samples for its ops, each checked against eager PyTorch."""

import warnings
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from tests.torch.comparison import Refused, Translated

OPS = {op.full_name: op for op in op_db if not op.name.startswith("jiterator")}  # Those need CUDA.


def samples_of(op, dtype, most=None):
    """All, or as many that are evenly spaced among them."""
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    if most is None or len(samples) <= most:
        return samples
    return [samples[at * (len(samples) - 1) // (most - 1)] for at in range(most)]


def check_sample(op, sample, is_open=False):
    """Whether the values were compared, as those of a random op cannot be. Raises ``Refused``."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, x in enumerate(leaves) if isinstance(x, torch.Tensor)]
    if any(leaves[at].layout != torch.strided for at in places):
        raise Refused("a sparse tensor")

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        filled = [given.get(at, leaf) for at, leaf in enumerate(leaves)]
        first, args, kwargs = pytree.tree_unflatten(filled, structure)
        return op(first, *args, **kwargs)

    arguments = [
        leaves[at].detach().clone().requires_grad_(leaves[at].requires_grad) for at in places
    ]
    open_axes = [[axis for axis, n in enumerate(x.shape) if n > 1] for x in arguments]
    with warnings.catch_warnings(action="ignore"):
        try:
            # The table seeds before each op that may draw, and a step that seeds is refused.
            with mock.patch.object(torch, "manual_seed", lambda _: None):
                translated = Translated(function, arguments, open_axes if is_open else None)
        except (RuntimeError, NotImplementedError) as error:  # PyTorch cannot trace it.
            raise Refused(f"{type(error).__name__}: {error}") from error
        is_defined = "empty" not in op.name
        translated.check(arguments, values=is_defined)
    return is_defined and not translated.is_random
