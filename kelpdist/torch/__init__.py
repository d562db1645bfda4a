"""PyTorch models on kelpdist's engine. PyTorch itself is imported only when one is used."""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kelpdist import checks
from kelpdist.backends.precision import Precision
from kelpdist.errors import ArgumentError, UnsupportedError

if TYPE_CHECKING:
    import torch

__all__ = ["forward", "train_step"]


def train_step(
    model: "torch.nn.Module",
    optimizer: "torch.optim.Optimizer",
    loss_fn: Callable[..., Any],
    *,
    clip_norm: float | None = None,
    precision: Precision = "float32",
    device: str = "auto",
) -> Callable[..., Any]:
    """Make a function that trains a PyTorch model on one batch, on any number of ranks.

    ``step(*args, **kwargs)`` does the work of ``zero_grad``, ``loss_fn(model, *args, **kwargs)``,
    ``backward`` and ``optimizer.step``, and returns what ``loss_fn`` returned. It updates the
    model's and the optimizer's own tensors in place, and leaves ``.grad`` alone.

    Every rank must call ``train_step``, which gives it rank 0's weights, and must pass each step
    the whole batch: tensors, arrays or a loader's lazy batches, also within dicts and tuples.

    Args:
        model: A module on the CPU, in float32 or float64.
        optimizer: ``SGD``, ``Adam``, ``AdamW``, ``RMSprop``, ``Adagrad`` or ``Adadelta`` of
            ``torch.optim``. Its hyperparameters are read in every step.
        loss_fn: Returns the loss, or a tuple of the loss and anything else to fetch.
        clip_norm: The largest norm of all gradients together, as for ``clip_grad_norm_``.
        precision: As for ``Session``.
        device: As for ``Session``.

    Raises:
        UnsupportedError: From a step, before it changes anything. It lists all that cannot be run,
            with the lines that use it, or says that the loss differs from eager PyTorch's.
    """
    _check_model(model)
    import torch

    from kelpdist.torch.runner import Runner

    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ArgumentError(f"Expected an optimizer of torch.optim, got {optimizer!r}.")
    if not callable(loss_fn) or isinstance(loss_fn, torch.nn.modules.loss._Loss):
        raise ArgumentError(
            "loss_fn is a function of the model and the batch, such as "
            f"`lambda model, x, y: criterion(model(x), y)`; got {loss_fn!r}."
        )
    if clip_norm is not None:
        checks.positive("clip_norm", clip_norm)
    return Runner(model, loss_fn, optimizer, clip_norm, precision, device)


def forward(
    model: "torch.nn.Module",
    function: Callable[..., Any] | None = None,
    *,
    precision: Precision = "float32",
    device: str = "auto",
) -> Callable[..., Any]:
    """Make a function that evaluates a PyTorch model on one batch, on any number of ranks.

    It takes what the model takes, with the whole batch, and every rank gets the whole result,
    without gradients. It follows ``model.train()`` and ``model.eval()``. A call that changes no
    buffer may also be made by one rank alone.

    Args:
        model: A module on the CPU, in float32 or float64.
        function: Called as ``function(model, *args, **kwargs)`` in place of the model, for example
            to fetch only a loss and an accuracy.
        precision: As for ``Session``.
        device: As for ``Session``.

    Raises:
        UnsupportedError: From a call, as for ``train_step``.
    """
    _check_model(model)
    from kelpdist.torch.runner import Runner

    if function is not None and not callable(function):
        raise ArgumentError(f"Expected a function of the model and the batch, got {function!r}.")
    return Runner(model, function or _call, None, None, precision, device)


def _call(model: "torch.nn.Module", /, *args: Any, **kwargs: Any) -> Any:
    return model(*args, **kwargs)


def _check_model(model: object) -> None:
    if importlib.util.find_spec("torch") is None:
        raise UnsupportedError("kd.torch needs PyTorch: pip install 'kelpdist[torch]'.")
    import torch

    if not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"Expected a torch.nn.Module, got a {type(model).__name__}.")
    if isinstance(model, (torch.nn.parallel.DistributedDataParallel, torch.jit.ScriptModule)):
        raise ArgumentError(f"Pass the plain module, and not a {type(model).__name__} made of it.")
