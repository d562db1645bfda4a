"""Keras's arguments and methods that our layers lack, and what to do in their place."""

from collections.abc import Mapping
from typing import Any

from kelpdist import console
from kelpdist.errors import ArgumentError, UnsupportedError
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.sites import user_site

_CONSTRAINED = ("kernel", "recurrent", "bias", "embeddings", "beta", "gamma")
_ADVICE = {
    "stateful": "Fetch the state with return_state=True, and feed it back through initial_state=.",
    "mask_zero": "Call the layers that need the mask with mask=ids != 0.",
    "activity_regularizer": "Add a penalty on the layer's output to the loss.",
    "weights": "Call the layer once, and then set_weights.",
    "lora_rank": "Freeze the layer, and add the output of a narrow Embedding and a Dense to it.",
    "sliding_window": "Pass a band as attention_mask.",
    "use_gate": "Write a layer of your own.",
    "flash_attention": "Leave it out: the result is the same.",
    **{f"{x}_constraint": "Run a kd.assign of the weight after each step." for x in _CONSTRAINED},
}


def refuse_options(layer: str, options: Mapping[str, Any]) -> None:
    """One of Keras's that is switched off, as by default, does no harm."""
    for name, value in options.items():
        if name not in _ADVICE:
            raise ArgumentError(f"At {user_site()}: {layer} has no argument {name!r}.")
        if value is not None and value is not False:
            raise UnsupportedError(f"At {user_site()}: {name} is not supported. {_ADVICE[name]}")


def warn_of_masking(layer: object) -> None:
    if getattr(layer, "compute_mask", None) is not None:
        console.warn_once(
            f"{type(layer).__name__}.compute_mask is never called, as masks do not travel from "
            "layer to layer here. Pass mask= to each layer that needs one, such as mask=ids != 0.",
            user_site(),
            about=get_default_graph(),
        )
