"""Launches reductions. The order of a sum follows from the shape of one row, so it never varies.

On a GPU, the terms of a row are dealt out to a power of two of *chains*. A chain is added up one
term after another, and the chains by a binary tree. A sum over the batch continues with the batch's
tree (see ``graph/sum_tree.py``). Work-items, work-groups and a second launch each take subtrees of
all that, and how large those are changes no bit.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kelpdist.backends.codegen import around, c_type, ceiling
from kelpdist.backends.formulas import filled
from kelpdist.backends.opencl.formulas import COMBINE, Statements, Total, joined
from kelpdist.backends.opencl.launch import (
    COALESCED,
    SCRATCH,
    SECTOR,
    Launch,
    Style,
    kernel_file,
    power_of_two,
    scratch,
    template,
)
from kelpdist.compiler.plan import Call, Formula, Map, View
from kelpdist.graph.dtypes import FLOAT64, DType

NAMES = (*COMBINE, "batch_sum")

# A chain has about the fewest terms while a row fits one work-group, and never more than the most.
_FEWEST_TERMS, _MOST_TERMS = 8, 64
# The height of the largest subtree that a work-item can take.
_LEVELS = 16
# On a processor: how many elements one running total takes in, before the axis is cut.
_PER_LANE_IN_LOOPS = 1024


class Link(NamedTuple):
    """One reduction. Its views have no memory: they only mark values of the formulas around it."""

    name: str
    term: View
    total: View


@dataclass(frozen=True)
class Reduction:
    """Reductions over the middle axis of one shape, with the maps before and after them.

    ``before`` has the shape [outer, length, inner], and the links' terms are among its outputs.
    ``after`` has one axis, and the totals are among its inputs.
    """

    links: Sequence[Link]
    before: Map
    after: Map
    rows: int = 1  # Of the batch, if that is what the middle axis holds.
    parts: int = 1  # For how many parts of that axis `after` gets totals.
    is_of_batch: bool = False

    @classmethod
    def of(cls, step: Call) -> "Reduction":
        (x,), (result,), attrs = step.inputs, step.outputs, step.node.attrs
        axes = attrs.get("axes", (0,))
        shape = tuple(around(x.shape, axes[0], axes[-1]))
        terms = View.dense(x.buffer, x.dtype, shape, x.offset, x.name)
        results = View.dense(
            result.buffer, result.dtype, (result.size,), result.offset, result.name
        )
        link = Link(
            _name(step), View.fresh(x.dtype, shape), View.fresh(result.dtype, results.shape)
        )
        whole = cls([link], _copy([terms], [link.term]), _copy([link.total], [results]))
        return (
            replace(whole, rows=attrs["tree"].rows, is_of_batch=True) if "tree" in attrs else whole
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.links[0].term.shape

    @property
    def inputs(self) -> list[View]:
        totals = [each.total for each in self.links]
        return [*self.before.inputs, *(x for x in self.after.inputs if x not in totals)]

    @property
    def outputs(self) -> list[View]:
        terms = [each.term for each in self.links]
        return [*(x for x in self.before.outputs if x not in terms), *self.after.outputs]


def launch_reduction(step: Call, style: Style) -> list[Launch]:
    if style.in_loops:
        return _in_loops(step, style)
    return [
        launch_stage(each, style) for each in stages(Reduction.of(step), style, in_scratch=True)
    ]


def chains_for(terms: int, style: Style) -> int:
    """How many chains a row of so many terms has."""
    within_a_group = min(ceiling(terms, _FEWEST_TERMS), style.group)
    return power_of_two(max(within_a_group, ceiling(terms, _MOST_TERMS)))


class _Layout(NamedTuple):
    """The arguments of these names in reduce_in_groups.cl."""

    terms: int
    leaves: int
    chains: int
    columns: int
    lanes: int

    @classmethod
    def of(cls, step: Reduction, style: Style) -> "_Layout":
        _, length, inner = step.shape
        terms, leaves = length // step.rows, power_of_two(step.rows)
        chains, columns = (
            chains_for(terms, style),
            min(power_of_two(inner), COALESCED, style.group),
        )
        return cls(terms, leaves, chains, columns, min(leaves * chains, style.group // columns))

    @property
    def per_lane(self) -> int:
        """How many chains each lane has, in all parts together."""
        return self.leaves * self.chains // self.lanes

    def items(self, step: Reduction, parts: int) -> int:
        outer, _, inner = step.shape
        return outer * parts * ceiling(inner, self.columns) * self.columns * self.lanes


def stages(whole: Reduction, style: Style, in_scratch: bool = False) -> list[Reduction]:
    """Itself, or one stage that writes the totals of parts and one that reduces those.

    A sum over the batch always has two, so that a new batch size needs no new kernel.
    """
    layout, (outer, _, inner) = _Layout.of(whole, style), whole.shape
    # Where a work-item takes several chains, its neighbour's are further off.
    is_wide = inner >= SECTOR
    if not whole.is_of_batch and layout.per_lane <= (_FEWEST_TERMS if is_wide else 1):
        return [whole]
    parts, chain = min(layout.per_lane, 2**_LEVELS), ceiling(layout.terms, layout.chains)
    while parts > 1 and (run := layout.per_lane // parts) < 2**_LEVELS:
        has_plenty = is_wide and layout.items(whole, parts) > 8 * style.enough_items
        if not has_plenty and run * chain >= _FEWEST_TERMS:
            break
        parts //= 2

    size, shape = outer * inner * parts, (outer * inner, parts, 1)
    first, second, partials = [], [], []
    for link in whole.links:
        dtype = Total.of(link.name, link.term.dtype, style.float64).dtype
        first.append(link._replace(total=View.fresh(dtype, (size,))))
        second.append(link._replace(term=View.fresh(dtype, shape)))
        partials.append(View.fresh(dtype, (size,), whole.after.outputs[0].name))
    if in_scratch:
        (only,) = partials
        partials = [replace(only, buffer=SCRATCH)]
    writing = _copy([each.total for each in first], partials)
    by_result = [View.dense(x.buffer, x.dtype, shape, name=x.name) for x in partials]
    reading = _copy(by_result, [each.term for each in second])
    return [
        replace(whole, links=first, after=writing, parts=parts),
        Reduction(second, reading, whole.after, rows=parts),
    ]


def launch_stage(step: Reduction, style: Style) -> Launch:
    before, after, layout = step.before, step.after, _Layout.of(step, style)
    terms = tuple(before.outputs.index(each.term) for each in step.links)
    totals = tuple(after.inputs.index(each.total) for each in step.links)
    names = tuple(each.name for each in step.links)
    fixed = tuple(k for k, view in enumerate(before.inputs) if not view.strides[1])
    source = _source(before.formula, after.formula, names, terms, totals, fixed, style.float64)
    views = [*before.inputs, *(x for k, x in enumerate(before.outputs) if k not in terms)]
    views += [*(x for k, x in enumerate(after.inputs) if k not in totals), *after.outputs]
    sizes = [step.shape[0], step.shape[2], layout.terms, step.rows, layout.leaves, layout.chains]
    sizes += [layout.per_lane // step.parts, step.parts, layout.columns, layout.lanes]
    sizes += [stride for view in views for stride in view.strides]
    room = len(names) * style.group * FLOAT64.itemsize
    return Launch(source, views, sizes, layout.items(step, step.parts), shared_bytes=room)


@functools.lru_cache(maxsize=4096)
def _source(
    before: Formula,
    after: Formula,
    names: tuple[str, ...],
    terms: tuple[int, ...],
    totals: tuple[int, ...],
    fixed: tuple[int, ...],
    float64: bool,
) -> str:
    """``terms`` are the links' places among the outputs ``before``, and ``totals`` ``after``.

    The ``fixed`` inputs, such as a channel's mean, are the same for all terms and are read once.
    """
    first, second = Statements(before, float64), Statements(after, float64)
    operands, per_item, words = [], [], 0
    places: dict[int, str] = {}
    for k in (*first.inputs, *(k for n, k in enumerate(first.outputs) if n not in terms)):
        operands.append(f"{first.pointer(k)}x{k}")
        per_item.append(f"const word down{k} = strides[{words + 1}];")
        per_item.append(f"const word at{k} = o * strides[{words}] + column * strides[{words + 2}];")
        places[k], words = f"x{k}[at{k} + i * down{k}]", words + 3
    per_item += [first.load(k, f"x{k}[is_real ? at{k} : 0]") for k in fixed]
    moving = (k for k in first.inputs if k not in fixed)
    reads = [first.read_ahead(k, places[k], f"chains * down{k}") for k in moving]
    per_term = [*(taking for _, taking in reads), *first.computed()]
    per_term += [first.store(x, places[k]) for k, x in first.outputs.items() if k in places]

    places = {}
    for k in (*(k for k in second.inputs if k not in totals), *second.outputs):
        operands.append(f"{second.pointer(k)}y{k}")
        places[k], words = f"y{k}[at * strides[{words}]]", words + 1
    per_result = [second.load(k, places[k]) for k in second.inputs if k in places]

    starts, pops, pushes, running = [], [], [], {}
    for n, (name, term, k) in enumerate(zip(names, terms, totals, strict=True)):
        value, own = before.outputs[term], f"total{n}"
        total = running[own] = Total.of(name, first.dtypes[value], float64)
        per_item.append(f"{total.type} {own}, earlier{n}[{_LEVELS}];")
        starts.append(f"{own} = {total.start};")
        per_term.append(total.add(own, f"v{value}", first.types[value]))
        pops.append(f"{own} = {total.combine}(earlier{n}[level], {own});")
        pushes.append(f"earlier{n}[level] = {own};")
        per_result.append(second.define(k, total.result(own, second.types[k])))
    per_result += second.computed()
    per_result += [second.store(x, places[k], x not in totals) for k, x in second.outputs.items()]
    lines = {"OPERANDS": [", ".join(operands)], "PER_ITEM": per_item, "PER_CHAIN": starts}
    lines |= {"POP": pops, "PUSH": pushes, "JOINS": [joined(running, apart="columns")]}
    lines |= {"LOADS": [reading for reading, _ in reads]}
    lines |= {"PER_TERM": per_term, "PER_RESULT": per_result}
    return kernel_file("lanes.h") + filled(kernel_file("reduce_in_groups.cl"), lines)


def _name(step: Call) -> str:
    return step.node.primitive.name.replace("batch_sum", "reduce_sum")


def _copy(sources: Sequence[View], targets: Sequence[View]) -> Map:
    formula = Formula(tuple(x.dtype for x in sources), (), tuple(range(len(sources))))
    return Map(formula, sources, targets)


def accumulator(name: str, dtype: DType, style: Style) -> dict[str, str]:
    """The macros with which a kernel reduces elements of ``dtype`` that lie in memory."""
    total, element = Total.of(name, dtype, style.float64), c_type(dtype)
    if total.type != "dfloat":
        widen, narrow = f"({total.type})", f"({element})"
    elif dtype == FLOAT64:
        element, widen, narrow = "ulong", "df_load", "df_store"
    else:
        widen, narrow = "df_from_float", "df_to_float"
    macros = {"T": element, "TOTAL": total.type, "START": total.start, "COMBINE": total.combine}
    return macros | {"WIDEN": widen, "NARROW": narrow}


def _in_loops(step: Call, style: Style) -> list[Launch]:
    (x,), (result,), axes = step.inputs, step.outputs, step.node.attrs.get("axes", (0,))
    outer, length, inner = around(x.shape, axes[0], axes[-1])
    segment = _PER_LANE_IN_LOOPS * (style.lanes if inner == 1 else 1)
    count = max(ceiling(length, segment), 1)
    totals = scratch(FLOAT64, result.size * count if count > 1 else 0)  # No total is wider.
    of_operand, macros = (accumulator(_name(step), each.dtype, style) for each in (x, result))

    def stage(source: View, reading: dict[str, str], *sizes: int) -> Launch:
        outer, length, inner, count, segment = sizes
        lines = ceiling(style.run, max(min(length, segment), 1) * min(inner, style.lanes))
        items = ceiling(outer * count, lines) * ceiling(inner, style.lanes)
        text = template("reduce_in_loops.cl", **macros | reading)
        return Launch(text, [source, totals, result], [*sizes, lines], items)

    of_terms = {"OPERAND": of_operand["T"], "WIDEN": of_operand["WIDEN"]}
    of_totals = {"OPERAND": macros["TOTAL"], "WIDEN": ""}
    return [
        stage(x, of_terms, outer, length, inner, count, segment),
        stage(totals, of_totals, outer * (count > 1), count, inner, 1, count),
    ]
