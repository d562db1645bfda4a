"""On a GPU, a product takes in the map that follows it, and its parts' addition is a step apart.

That addition can then wait for others, and share their launch: see ``merging.py``.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from kelpdist.backends.opencl import clblast, products
from kelpdist.backends.opencl.epilogues import Epilogue, epilogue_of
from kelpdist.backends.opencl.joining import Joined
from kelpdist.backends.opencl.launch import Launch, Style
from kelpdist.backends.opencl.product_shapes import product_of
from kelpdist.backends.opencl.tiles import Tuning
from kelpdist.backends.precision import PRODUCTS, Precision
from kelpdist.compiler.plan import Buffer, Call, Map, View


@dataclass(frozen=True)
class ProductStage:
    product: Call
    inputs: Sequence[View]
    outputs: Sequence[View]
    launches: Sequence[Launch]
    adds_parts: bool = False

    @property
    def name(self) -> str:
        p = product_of(self.product)
        planes = f"{p.planes} × " * (p.planes > 1)
        name = f"{self.product.node.primitive.name} {planes}{p.m}×{p.k}×{p.n}"
        return f"parts of {name}" if self.adds_parts else name


def with_product_stages(
    steps: Sequence[Joined],
    uses: Counter[Buffer],
    style: Style,
    tuning: Callable[[], Tuning],
    precision: Precision,
) -> Iterator[Joined | ProductStage]:
    """``uses`` counts all the views of each buffer, in the whole plan."""
    taken = None
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        if step is taken:
            continue
        if not _is_product(step) or (tuning().clblast and clblast.suits(step, precision)):
            yield step
            continue
        epilogue = None
        if isinstance(following, Map) and products.has_tiles(step, style):
            epilogue = epilogue_of(step, following, uses[step.outputs[0].buffer], style)
        taken = following if epilogue else None
        epilogue = epilogue or Epilogue.storing(step.outputs[0])
        launches = products.launch_product(step, style, tuning(), precision, epilogue)
        yield from _stages(step, epilogue, launches)


def _is_product(step: Joined) -> TypeGuard[Call]:
    return isinstance(step, Call) and step.node.primitive.name in PRODUCTS


def _stages(step: Call, epilogue: Epilogue, launches: Sequence[Launch]) -> Iterator[ProductStage]:
    *rounding, product, adding = launches
    if not adding.items:
        inputs = [*step.inputs, *epilogue.inputs]
        yield ProductStage(step, inputs, epilogue.outputs, [*rounding, product])
        return
    # The parts now have to outlive the step, which scratch memory does not.
    parts = View.fresh(step.node.dtype, adding.operands[0].shape)
    product = product._replace(operands=[*product.operands[:2], parts])
    adding = adding._replace(operands=[parts, *epilogue.operands])
    yield ProductStage(step, step.inputs, [parts], [*rounding, product])
    yield ProductStage(step, [parts, *epilogue.inputs], epilogue.outputs, [adding], True)
