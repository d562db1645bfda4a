"""The conditions under which a trace holds: sizes, Python's values, and the forms of tensors."""

from collections.abc import Hashable, Sequence

import torch

from kelpdist.torch import optimizers
from kelpdist.torch.function import Task
from kelpdist.torch.tracing import Trace


class Conditions:
    def __init__(self, task: Task, trace: Trace) -> None:
        self.allow_sizes = trace.guard()
        self.captured = trace.captured  # The tensors that are in those places now.
        self._optimizer = task.optimizer
        self._forms = self._present_forms()
        self._first = self._latest = task.snapshot(trace.names)
        found = {id(tensor): at for at, tensor in enumerate(self._first.tensors)}
        self._found_at = [found.get(id(tensor)) for tensor in trace.captured]

    def hold(self) -> bool:
        """Whether all but the sizes are met."""
        if not self._latest.is_current():
            state = self._latest.taken_again()
            if state.signature != self._first.signature:
                return False
            self._latest = state
            self.captured = [
                old if at is None else state.tensors[at]
                for old, at in zip(self.captured, self._found_at, strict=True)
            ]
        return self._present_forms() == self._forms

    def _present_forms(self) -> Sequence[Hashable]:
        forms: list[Hashable] = [torch.get_default_dtype(), torch.is_autocast_enabled("cpu")]
        forms += map(_form, self.captured)
        return forms if self._optimizer is None else [*forms, optimizers.form_of(self._optimizer)]


def _form(tensor: torch.Tensor) -> Hashable:
    has_hooks = bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)
    return tensor.shape, tensor.dtype, tensor.requires_grad, has_hooks
