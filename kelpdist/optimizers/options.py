"""The keyword arguments that all optimizers take, and those of Keras's that none does."""

from typing import TypedDict

from kelpdist.nn.unsupported import Advice, Unless

ADVICE: Advice = {
    "loss_scale_factor": "Leave it out: bfloat16 has the range of float32, and needs no scaling.",
    "jit_compile": Unless((True, False), "Leave it out: every step is compiled."),
    "lr": "Call it learning_rate.",
    "decay": Unless((0,), "Pass a schedule as the learning_rate, or did you mean weight_decay?"),
}


class OptionsWithoutDecay(TypedDict, total=False):
    clipnorm: float | None
    clipvalue: float | None
    global_clipnorm: float | None
    use_ema: bool
    ema_momentum: float
    ema_overwrite_frequency: int | None
    gradient_accumulation_steps: int | None
    lazy: bool
    name: str | None


class OptimizerOptions(OptionsWithoutDecay, total=False):
    """The keyword arguments that subclasses pass on to ``Optimizer``."""

    weight_decay: float | None
