"""Schedule: give each value its memory, and write the steps down in order."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kelpdist.compiler.plan import (
    Buffer,
    Call,
    Collective,
    Feed,
    Formula,
    Instruction,
    Map,
    Parcel,
    Phase,
    Plan,
    RowMap,
    Step,
    View,
)
from kelpdist.compiler.scheduling.arena import lay_out_arena, padded
from kelpdist.compiler.scheduling.concat_elision import parts_in_place, same_elements
from kelpdist.compiler.scheduling.fusion import Group, Round, fuse, widening_late
from kelpdist.compiler.specialize import Computation, input_p
from kelpdist.graph.dtypes import BYTE, FLOAT32, DType
from kelpdist.graph.primitive import constant_p, derived_from
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import consumers_of, topological
from kelpdist.ops.collectives import all_gather_p, all_reduce_p, all_to_all_p
from kelpdist.ops.elementwise import elementwise
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.rows import put_rows_p, take_rows_p

# A variable's new value on its way into the variable. It fuses with the loop that computes it.
commit_p = elementwise("commit", np.copy, "{0}", dtype=lambda x: x.dtype)


def schedule(computation: Computation, rank: int) -> Plan:
    computation = computation.with_outputs(widening_late(computation.outputs))
    commits: dict[Tensor, Tensor] = {}
    row_ids: dict[Tensor, Tensor] = {}
    for variable, value in computation.updates.items():
        value, *ids = value.inputs if value.primitive is put_rows_p else [value]
        with derived_from(variable):
            commits[commit := commit_p(value)] = variable
        row_ids.update((commit, each) for each in ids)
    scheduler = _Scheduler(list(computation.results), commits, row_ids, rank)
    return scheduler.plan(meet_before_commits=computation.may_fail_late)


class _Scheduler:
    def __init__(
        self,
        results: list[Tensor],
        commits: dict[Tensor, Tensor],
        row_ids: dict[Tensor, Tensor],
        rank: int,
    ) -> None:
        """The commits in ``row_ids`` hold only those rows of their variables."""
        self.results, self.commits, self.row_ids, self.rank = results, commits, row_ids, rank
        self.fetched = {*results, *row_ids.values()}
        self.outputs = [*commits, *results, *row_ids.values()]
        self.nodes = topological(self.outputs)
        self.consumers = consumers_of(self.nodes)
        self.views: dict[Tensor, View] = {}
        # Where a value is wanted in the end, so that its step can write it there.
        self.homes = {commit: self._view(variable) for commit, variable in commits.items()}
        self.overwritten = {home.buffer for home in self.homes.values()}
        self.copies: dict[View, View] = {}
        self.steps: list[Step] = []
        self.final_steps: list[Step] = []

    def plan(self, meet_before_commits: bool) -> Plan:
        feeds = [
            Feed(node.attrs["source"], node.attrs["axis"], node.attrs.get("rows"), self._view(node))
            for node in self.nodes
            if node.primitive is input_p
        ]
        self._settle_parts()
        rounds = fuse(self.outputs, self.commits)
        phases = [self._phase(each) for each in rounds]
        results = [self._before_commits(self._view(node)) for node in self.results]
        if meet_before_commits:
            only_failures = Collective("sum", _fresh(FLOAT32, (1,)))
            phases[-1:] = Phase(self.steps, [only_failures]), Phase(self.final_steps, [])
        else:
            self.steps += self.final_steps
        return Plan(feeds, phases, results, lay_out_arena(feeds, phases, results))

    def _settle_parts(self) -> None:
        """Outer concats first, so that the gates of a time step land in the stack of all steps."""
        for node in reversed(self.nodes):
            if parts := parts_in_place(node):
                joined = self.homes.setdefault(node, _fresh(node.dtype, node.dims))
                for part in parts:
                    self.homes.setdefault(part.value, part.within(joined))

    def _phase(self, work: Round) -> Phase:
        self.steps = []
        collectives, outboxes = self._pack(work.collectives)
        for value, outbox in outboxes:
            if len(self.consumers[value]) == 1 and value not in self.fetched:
                self.homes.setdefault(value, outbox)
        updating = {node for group in work.groups if group[-1] in self.row_ids for node in group}
        for group in work.groups:
            if group[0].primitive.expression is not None:
                self._map(group)
            elif group[0].primitive is take_rows_p and self._only_for(group[0], updating):
                continue  # The update reads the table itself.
            else:
                self._single(group[0])
        for value, outbox in outboxes:
            if self._view(value) != outbox:
                self._copy(self._view(value), outbox)
        return Phase(self.steps, collectives)

    def _only_for(self, node: Tensor, readers: set[Tensor]) -> bool:
        return node not in self.fetched and readers.issuperset(self.consumers[node])

    def _pack(self, nodes: list[Tensor]) -> tuple[list[Collective], list[tuple[Tensor, View]]]:
        """A message for the gathers, the trades and the sums of each type; and what goes where."""
        collectives, outboxes = [], []
        sums = [node for node in nodes if node.primitive is all_reduce_p]
        for dtype in dict.fromkeys(node.dtype for node in sums):
            members = [node for node in sums if node.dtype == dtype]
            offsets, length = _end_to_end(members)
            message = _fresh(dtype, (length // dtype.itemsize + 1,))
            for node, offset in zip(members, offsets, strict=True):
                self.views[node] = View.dense(message.buffer, dtype, node.dims, offset)
                outboxes.append((node.inputs[0], self.views[node]))
            collectives.append(Collective("sum", message, [self.views[node] for node in members]))

        if gathers := [node for node in nodes if node.primitive is all_gather_p]:
            offsets, length = _end_to_end(node.inputs[0] for node in gathers)
            message = _fresh(BYTE, (gathers[0].dims[0], padded(length + 1)))
            collectives.append(Collective("gather", message))
            for node, offset in zip(gathers, offsets, strict=True):
                row = message.shape[1] // node.dtype.itemsize
                first = View.dense(message.buffer, node.dtype, node.dims[1:], offset)
                self.views[node] = replace(first, shape=node.dims, strides=(row, *first.strides))
                outboxes.append((node.inputs[0], replace(first, offset=offset + self.rank * row)))

        if trades := [node for node in nodes if node.primitive is all_to_all_p]:
            values = [x for node in trades for x in (node.inputs[1], node.inputs[0], node)]
            offsets, length = _end_to_end(values)
            message = _fresh(BYTE, (length,))
            pairs = zip(values, offsets, strict=True)
            views = [View.dense(message.buffer, x.dtype, x.dims, offset) for x, offset in pairs]
            parcels = list(map(Parcel, views[::3], views[1::3], views[2::3]))
            collectives.append(Collective("trade", message, parcels=parcels))
            for node, parcel in zip(trades, parcels, strict=True):
                self.views[node] = parcel.inbox
                outboxes += zip(node.inputs, (parcel.outbox, parcel.counts), strict=True)
        return collectives, outboxes

    def _map(self, group: Group) -> None:
        inside = set(group)
        operands = list(dict.fromkeys(x for node in group for x in node.inputs if x not in inside))
        number = {node: at for at, node in enumerate([*operands, *group])}
        kept = [
            node
            for node in group
            if node in self.fetched
            or node in self.commits
            or not inside.issuperset(self.consumers[node])
        ]
        instructions = tuple(
            Instruction(
                n.primitive, tuple(number[x] for x in n.inputs), n.dtype, tuple(n.attrs.items())
            )
            for n in group
        )
        formula = Formula(
            tuple(x.dtype for x in operands), instructions, tuple(number[node] for node in kept)
        )
        if group[-1] in self.row_ids:
            self._emit(self._on_rows(formula, operands, kept), final=True)
            return
        inputs = [self._view(x) for x in operands]
        outputs = [self._new_result(node) for node in kept]
        final = group[-1] in self.commits
        if final:
            inputs = [view if view in outputs else self._before_commits(view) for view in inputs]
        inputs = [view.broadcast_to(group[0].dims) for view in inputs]
        self._emit(Map(formula, inputs, outputs), final)

    def _on_rows(self, formula: Formula, operands: list[Tensor], kept: list[Tensor]) -> RowMap:
        ids, shape = self.row_ids[kept[-1]], kept[-1].dims
        outputs = [self._new_result(node) for node in kept]
        inputs, tables = [], []
        for x in operands:
            table = self._view(x.inputs[0]) if x.primitive is take_rows_p else None
            if table and (table in outputs or table.buffer not in self.overwritten):
                inputs.append(table.broadcast_to((table.shape[0], *shape[1:])))
                tables.append(True)
                continue
            if table and x not in self.views:
                self._single(x)
            inputs.append(self._before_commits(self._view(x)).broadcast_to(shape))
            tables.append(False)
        tables += [node in self.commits for node in kept]
        return RowMap(formula, [*inputs, self._view(ids)], outputs, tuple(tables))

    def _single(self, node: Tensor) -> None:
        primitive, inputs = node.primitive, [self._view(x) for x in node.inputs]
        if primitive.view is not None:
            self.views[node] = self._look_at(node, inputs[0])
        elif primitive.windows is not None:
            result = self._new_result(node)
            if sum(view.size for view in inputs) < result.size:
                with derived_from(node):
                    zero = constant_p(value=np.zeros((), node.dtype))
                self._copy(self._view(zero).broadcast_to(node.dims), result)
            for view, window in zip(inputs, primitive.windows(node), strict=True):
                if not same_elements(view, target := result[window]):
                    self._copy(view, target)
        else:
            usable = [
                view
                if (view.as_matrix() if primitive is matmul_p else view.is_dense)
                else self._copy_of(view)
                for view in inputs
            ]
            self._emit(Call(node, usable, [self._new_result(node)]))

    def _look_at(self, node: Tensor, operand: View) -> View:
        assert node.primitive.view is not None
        if 0 in node.dims:
            return _fresh(node.dtype, node.dims)
        if (seen := node.primitive.view(node, operand.strides)) is None:
            return self._look_at(node, self._copy_of(operand))
        return replace(operand, shape=node.dims, strides=seen[1], offset=operand.offset + seen[0])

    def _view(self, node: Tensor) -> View:
        if node not in self.views:
            self.views[node] = _fresh(node.dtype, node.dims)
            if node.primitive is not input_p:
                self.views[node].buffer.owner = node
        return self.views[node]

    def _new_result(self, node: Tensor) -> View:
        self.views[node] = self.homes.get(node) or _fresh(node.dtype, node.dims)
        return self.views[node]

    def _before_commits(self, view: View) -> View:
        """A view that still shows the old value after the variables have changed."""
        return self._copy_of(view) if view.buffer in self.overwritten else view

    def _copy_of(self, view: View) -> View:
        if view not in self.copies:
            self.copies[view] = _fresh(view.dtype, view.shape)
            self._copy(view, self.copies[view])
        return self.copies[view]

    def _copy(self, source: View, target: View) -> None:
        self._emit(Map(Formula((source.dtype,), (), (0,)), [source], [target]))

    def _emit(self, step: Step, final: bool = False) -> None:
        if step.outputs[0].size:
            (self.final_steps if final else self.steps).append(step)


def _fresh(dtype: DType, shape: Dims) -> View:
    return View.dense(Buffer(math.prod(shape) * dtype.itemsize), dtype, shape)


def _end_to_end(nodes: Iterable[Tensor]) -> tuple[list[int], int]:
    """Each value's offset in a message, in its own elements, and the length in bytes."""
    offsets, length = [], 0
    for node in nodes:
        offsets.append(length // node.dtype.itemsize)
        length += padded(math.prod(node.dims) * node.dtype.itemsize)
    return offsets, length
