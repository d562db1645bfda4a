"""Validating with the moving averages of the weights."""

from typing import Any

from kelpdist.errors import ArgumentError
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.training.callbacks.base import Callback, Logs


class SwapEMAWeights(Callback):
    """Validates with the averages that an optimizer keeps under ``use_ema``.

    Args:
        **unsupported: Keras's ``swap_on_epoch``, which raises an ``UnsupportedError``.
    """

    def __init__(self, **unsupported: Any) -> None:
        advice = {"swap_on_epoch": "Save the averages after fit, when the weights hold them."}
        refuse_arguments(type(self), unsupported, advice)

    def on_train_begin(self, logs: Logs) -> None:
        if self.model.optimizer is None or self.model.optimizer._averages is None:
            raise ArgumentError(
                "SwapEMAWeights needs an optimizer that was made with use_ema=True."
            )

    def on_test_begin(self, logs: Logs) -> None:
        assert self.model.optimizer is not None
        self._trained = self.model.get_weights()
        self.model.optimizer.finalize_variable_values(self.model.weights)

    def on_test_end(self, logs: Logs) -> None:
        self.model.set_weights(vars(self).pop("_trained"))
