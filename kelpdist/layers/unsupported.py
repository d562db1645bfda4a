"""Keras's arguments and methods that our layers lack, and what to do in their place."""

from collections.abc import Mapping
from typing import Any

from kelpdist import console
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.sites import user_site
from kelpdist.nn.unsupported import Advice, refuse_arguments

_CONSTRAINED = ("kernel", "recurrent", "bias", "embeddings", "beta", "gamma")
_ADVICE: Advice = {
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


def refuse_options(layer: type, options: Mapping[str, Any]) -> None:
    refuse_arguments(layer, options, _ADVICE)


def warn_of_masking(layer: object) -> None:
    if getattr(layer, "compute_mask", None) is not None:
        console.warn_once(
            f"{type(layer).__name__}.compute_mask is never called, as masks do not travel from "
            "layer to layer here. Pass mask= to each layer that needs one, such as mask=ids != 0.",
            user_site(),
            about=get_default_graph(),
        )
