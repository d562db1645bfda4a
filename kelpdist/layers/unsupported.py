"""Keras's arguments and methods that our layers lack, and what to do in their place."""

from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from kelpdist import checks, console
from kelpdist.errors import ArgumentError
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.sites import user_site
from kelpdist.nn.unsupported import Advice, Unless, refuse_arguments

_CONSTRAINED = (
    "kernel",
    "recurrent",
    "bias",
    "embeddings",
    "beta",
    "gamma",
    "depthwise",
    "pointwise",
)
_ANY_BATCH = "Give the shape of one example. A model takes batches of any size."
_NO_RENORM = "Use plain batch normalization, whose statistics cover the rows of all ranks."
_NO_CONSTRAINTS = "In a train_step, assign to the weight after the optimizer's step."
_LORA = "Freeze the layer, and add the output of two narrow layers to it."
_ADVICE: Advice = {
    "stateful": "Fetch the state with return_state=True, and feed it back through initial_state=.",
    "mask_zero": "Call the layers that need the mask with mask=ids != 0.",
    "activity_regularizer": "Add a penalty on the layer's output to the loss.",
    "weights": "Call the layer once, and then set_weights.",
    "lora_rank": _LORA,
    "lora_alpha": _LORA,
    "quantization_config": "To compute with fewer bits, pass precision='bfloat16' to compile.",
    "input_dim": "Write input_shape=[n], or start the model with kd.Input([n]).",
    "input_length": "Start the model with kd.Input([length], 'int64'), or leave it out.",
    "batch_input_shape": _ANY_BATCH,
    "batch_size": _ANY_BATCH,
    "autocast": Unless((True,), "Inputs are cast to the type of the weights. Set dtype= instead."),
    "alpha": "In a ReLU or a LeakyReLU, write negative_slope=.",
    "mask": "Masks do not travel from layer to layer. Pass mask= to each call that needs one.",
    "rms_scaling": "Use RMSNormalization.",
    "renorm": _NO_RENORM,
    "renorm_clipping": _NO_RENORM,
    "renorm_momentum": Unless((0.99,), _NO_RENORM),
    "synchronized": Unless((True, False), "The statistics always cover the rows of all ranks."),
    "time_major": "Transpose the input to (batch, time, features).",
    "data_format": Unless(("channels_last",), "Move the channels last, with kd.transpose."),
    "sliding_window": "Pass a band as attention_mask.",
    "use_gate": "Write a layer of your own.",
    "flash_attention": "Leave it out: the result is the same.",
    **{f"{x}_constraint": _NO_CONSTRAINTS for x in _CONSTRAINED},
}
_INPUT_ADVICE: Advice = {
    "batch_size": _ANY_BATCH,
    "batch_shape": _ANY_BATCH,
    "sparse": "Feed ids, and look them up with an Embedding.",
    "ragged": "Pad the sequences, as kd.utils.pad_sequences does, and pass mask= to the layers.",
    "tensor": "Any tensor can be a model's input as it is.",
    "optional": "Use kd.placeholder_with_default.",
}
WEIGHT_ADVICE: Advice = {
    "constraint": _NO_CONSTRAINTS,
    "autocast": Unless((True, False), "Leave it out: a weight keeps its type."),
    "aggregation": "Leave it out: all ranks compute the same update.",
}
ADAPT_ADVICE: Advice = {
    "batch_size": "Leave it out: a large array is read a piece at a time.",
    "steps": "Pass itertools.islice(batches, steps).",
}


def refuse_options(layer: type, options: Mapping[str, Any]) -> None:
    refuse_arguments(layer, options, _ADVICE)


def refuse_input_options(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    refuse_arguments(function, options, _INPUT_ADVICE)


def call_options(
    layer: str, parameters: Mapping[str, Parameter], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The keywords to pass on to a ``call`` with these parameters. Any layer takes mask=None."""
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return dict(given)
    for name, value in given.items():
        if name not in parameters and (name != "mask" or value is not None):
            raise ArgumentError(
                f"At {user_site()}: a call of {layer} takes no argument {name!r}."
                f"{checks.suggestion(name, parameters)} It takes: {', '.join(parameters)}."
            )
    return {name: value for name, value in given.items() if name in parameters}


def warn_of_masking(layer: object) -> None:
    if getattr(layer, "compute_mask", None) is not None:
        console.warn_once(
            f"{type(layer).__name__}.compute_mask is never called, as masks do not travel from "
            "layer to layer here. Pass mask= to each layer that needs one, such as mask=ids != 0.",
            user_site(),
            about=get_default_graph(),
        )
