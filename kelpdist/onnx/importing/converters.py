"""The table of converters. A converter's signature is its promise of what it honours.

Positional parameters are the node's inputs and keyword-only ones its attributes, with the values
that a ``Literal`` allows. Whatever else a node has is unsupported, and that can be told without
running the converter, so one error can list it for the whole model.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, TypeVar, get_args, get_origin

from kelpdist.errors import UnsupportedError
from kelpdist.graph.dtypes import DType
from kelpdist.importing import channels
from kelpdist.onnx.importing.files import number_type

# The converters follow the operators' definitions in these opsets.
OLDEST_OPSET, NEWEST_OPSET = 11, 29
# Keyword parameters that are no attributes: the model's opset, and the node's number of outputs.
CONTEXT = ("opset", "outputs")

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    # Positions of inputs: those that hold a layer's weights, those that are never trained, and
    # those that hold running statistics.
    weights: tuple[int, ...] = ()
    settings: tuple[int, ...] = ()
    statistics: tuple[int, ...] = ()
    # The op only rearranges its data, which thus plays the part that the result plays.
    moves: bool = False
    # Its inputs broadcast, and it does not care in which order their axes are.
    elementwise: bool = False

    @cached_property
    def keywords(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def most_inputs(self) -> int | None:
        spec = inspect.getfullargspec(self.function)
        return None if spec.varargs else len(spec.args)

    def objections(self, inputs: list[str], attributes: Mapping[str, Any]) -> Iterator[str]:
        for at, name in enumerate(inputs):
            if name and self.most_inputs is not None and at >= self.most_inputs:
                yield f"its input number {at + 1}"
        for name, value in attributes.items():
            kind = self.keywords.get(name)
            if kind is None or name in CONTEXT:
                yield f"the attribute {name}"
            elif get_origin(kind) is Literal and value not in get_args(kind):
                yield f"{name}={value!r}"
            elif kind in (DType, DType | None):
                try:
                    number_type(value)
                except UnsupportedError as error:
                    yield str(error)

    def __call__(self, inputs: list[Any], attributes: Mapping[str, Any], **context: int) -> Any:
        keywords: dict[str, Any] = {key: context[key] for key in context if key in self.keywords}
        for name, value in attributes.items():
            is_type = self.keywords[name] in (DType, DType | None)
            keywords[name] = number_type(value) if is_type else value
        function, inputs = partial(self.function, **keywords), inputs[: self.most_inputs]
        return channels.elementwise(function, inputs) if self.elementwise else function(*inputs)


CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str, **roles: Any) -> Callable[[Function], Function]:
    """Register a function that returns a tensor, or a tuple with one entry for each output."""

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(op_types, Converter(function, **roles)))
        return function

    return register
