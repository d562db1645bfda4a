"""Finds what PyTorch's default exporter changed about training, from its notes on each node."""

import re
from collections.abc import Iterator, Mapping, Sequence

from onnx import NodeProto

from kelpdist.onnx.importing.converters import CONVERTERS
from kelpdist.ops import Variable

_PARAMETER = re.compile(r"%p_(\w+)")
_PADDED_EMBEDDING = re.compile(r"aten\.embedding\.default\]\(args = \(%\w+, %\w+, (\d+)")
_RECIPE = "docs/onnx.md says how to export for fine-tuning."

Readers = Mapping[str, Sequence[tuple[NodeProto, int]]]


def warnings_on_training(
    variables: Mapping[str, Variable], readers: Readers
) -> Iterator[tuple[list[Variable], str]]:
    """Each warning, with the variables whose training calls for it."""
    calls = {name: _calls(readers[name]) for name in variables}
    if merged := [name for name in variables if _is_merged(calls[name])]:
        listed = ", ".join(map(repr, merged[:3])) + f" and {len(merged) - 3} more" * (
            len(merged) > 3
        )
        text = (
            "PyTorch's exporter stored weights that happened to be equal only once, so layers that "
            f"had their own now share {listed}, and train as one. {_RECIPE}"
        )
        yield [variables[name] for name in merged], text
    for name, variable in variables.items():
        if padded := _PADDED_EMBEDDING.search("".join(calls[name])):
            text = (
                f"ONNX has no padding_idx, so row {padded[1]} of {name!r} trains like any other, "
                f"unless the model masks it. {_RECIPE}"
            )
            yield [variable], text


def _calls(readers: Sequence[tuple[NodeProto, int]]) -> list[str]:
    """The PyTorch calls behind the nodes that read an initializer as a variable."""
    calls = []
    for node, at in readers:
        converter = CONVERTERS.get(node.op_type)
        if converter is not None and at not in (*converter.settings, *converter.statistics):
            calls += [x.value for x in node.metadata_props if x.key == "pkg.torch.onnx.fx_node"]
    return calls


def _is_merged(calls: Sequence[str]) -> bool:
    """A parameter that was tied, or whose module ran twice, is named by each of the calls."""
    named = [set(found) for call in calls if (found := _PARAMETER.findall(call))]
    return bool(named) and not set.intersection(*named)
