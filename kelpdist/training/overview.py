"""Models and logs as text."""

import math
from collections.abc import Mapping, Sequence

from kelpdist.layers import Layer


def figures(logs: Mapping[str, float]) -> str:
    shown = (x if isinstance(x, int) else f"{x:#.4g}".rstrip(".") for x in logs.values())
    return "  ".join(f"{name} {value}" for name, value in zip(logs, shown, strict=True))


def table(model: Layer, layers: Sequence[Layer]) -> str:
    rows = [("Layer", "Type", "Output shape", "Weights")]
    rows += [
        (each.name, type(each).__name__, str(each.output_shape), f"{each.count_params():,}")
        for each in layers
    ]
    in_layers = {weight for layer in layers for weight in layer.weights}
    loose = (weight for weight in model.weights if weight not in in_layers)
    rows += [(w.name, "Variable", str(w.shape), f"{math.prod(w.dims):,}") for w in loose]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows
    ]
    trainable = sum(math.prod(weight.dims) for weight in model.trainable_weights)
    rule = "-" * len(lines[0])
    total = f"{model.name}: {model.count_params():,} weights, {trainable:,} of them trainable"
    return "\n".join([lines[0], rule, *lines[1:], rule, total])
