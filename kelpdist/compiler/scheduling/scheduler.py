"""Gives each value a buffer, and turns each fused group into a step on views of those buffers.

Reshapes, transposes and slices become strides. Where it can, a step writes its result straight
into the variable, the message or the concat that it is meant for.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from kelpdist.compiler.computation import input_p
from kelpdist.compiler.loops.joining import result_p, run_loop_p
from kelpdist.compiler.plan import (
    Call,
    Feed,
    Formula,
    Instruction,
    Map,
    Phase,
    Plan,
    RowMap,
    Step,
    View,
)
from kelpdist.compiler.read_write_sets import same_elements
from kelpdist.compiler.scheduling.concat_elision import parts_in_place
from kelpdist.compiler.scheduling.fusion import Fused, Group, Round, fuse, widen_late
from kelpdist.compiler.scheduling.loop_frames import LoopFrame, fuse_early
from kelpdist.compiler.scheduling.messages import Messages, failure_check
from kelpdist.compiler.scheduling.row_reductions import is_row_reduction
from kelpdist.compiler.target import Target
from kelpdist.compiler.transposition import transposition
from kelpdist.graph import symbolic
from kelpdist.graph.primitive import constant_p, derived_from
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import consumers_of, topological
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.rows import take_rows_p


def schedule(fused: Fused, target: Target) -> Plan:
    return _Scheduler(fused, target).plan()


class _Scheduler:
    def __init__(self, fused: Fused, target: Target) -> None:
        self.fused, self.commits, self.row_ids, self.target = (
            fused,
            fused.commits,
            fused.row_ids,
            target,
        )
        self.fetched = {*fused.results, *self.row_ids.values()}
        self.nodes = topological(fused.outputs)
        self.consumers = consumers_of(self.nodes)
        self.stored = fused.stored()
        self.views: dict[Tensor, View] = {}
        # Where a value is wanted in the end, so that its step can write it there.
        self.destinations = {commit: self._view(each) for commit, each in self.commits.items()}
        self.overwritten = {view.buffer for view in self.destinations.values()}
        self.copies: dict[Hashable, View] = {}
        self.steps: list[Step] = []
        self.final_steps: list[Step] = []

    def plan(self) -> Plan:
        messages = [Messages(each.collectives, self.target) for each in self.fused.rounds]
        if self.target.tiling is not None:  # A GPU would have to download these apart.
            for value, in_message in (pair for each in messages for pair in each.kept):
                self._compute_in_message(value, in_message)
        self._elide_concats()
        inputs = (node for node in self.nodes if node.primitive is input_p)
        feeds = [
            Feed(x.attrs["source"], x.attrs["axis"], x.attrs.get("rows"), self._new_result(x))
            for x in inputs
        ]
        phases = list(map(self._phase, self.fused.rounds, messages))
        results = [self._before_commits(self._view(node)) for node in self.fused.results]
        if self.fused.may_fail_late:
            only_failures = failure_check(self.target)
            phases[-1:] = Phase(self.steps, [only_failures]), Phase(self.final_steps, [])
        else:
            self.steps += self.final_steps
        return Plan(feeds, phases, results)

    def _compute_in_message(self, value: Tensor, in_message: View) -> None:
        while value.primitive is reshape_p:
            (value,) = value.inputs
        dense = View.dense(in_message.buffer, value.dtype, value.dims, in_message.offset)
        self.destinations.setdefault(value, dense)

    def _elide_concats(self) -> None:
        """Outer concats first, so that the gates of a time step land in the stack of all steps."""
        for node in reversed(self.nodes):
            if parts := parts_in_place(node):
                joined = self.destinations.setdefault(node, _fresh(node))
                for part in parts:
                    self.destinations.setdefault(part.value, part.within(joined))

    def _phase(self, work: Round, messages: Messages) -> Phase:
        self.steps = []
        self.views.update(messages.received)
        for value, in_message in messages.sent:
            if len(self.consumers[value]) == 1 and value not in self.fetched:
                self.destinations.setdefault(value, in_message)
        updating = {node for group in work.groups if group[-1] in self.row_ids for node in group}
        for group in work.groups:
            if group[0].primitive.expression is not None or is_row_reduction(group[0]):
                self._map(group)
            elif group[0].primitive is take_rows_p and self._only_for(group[0], updating):
                continue  # The update reads the table itself.
            elif group[0].primitive is run_loop_p:
                self._loop(group[0])
            elif group[0].primitive is not result_p:
                self._single(group[0])
        for value, in_message in messages.sent:
            if not same_elements(self._view(value), in_message):
                self._copy(self._view(value), in_message)
        return Phase(self.steps, messages.collectives)

    def _only_for(self, node: Tensor, readers: set[Tensor]) -> bool:
        return node not in self.fetched and readers.issuperset(self.consumers[node])

    def _map(self, group: Group) -> None:
        inside = set(group)
        operands = list(dict.fromkeys(x for node in group for x in node.inputs if x not in inside))
        number = {node: at for at, node in enumerate([*operands, *group])}
        kept = [node for node in group if node in self.stored]
        reduced = [node.inputs[0] for node in group if is_row_reduction(node)]
        shapes = [node.dims for node in (*group, *reduced)]  # The loop's, and that of a column.
        shape = max(shapes)
        instructions = tuple(
            Instruction(
                n.primitive, tuple(number[x] for x in n.inputs), n.dtype, tuple(n.attrs.items())
            )
            for n in group
        )
        types, results = tuple(x.dtype for x in operands), tuple(number[node] for node in kept)
        formula = Formula(types, instructions, results, by_rows=min(shapes) != shape)
        if group[-1] in self.row_ids:
            self._emit(self._on_rows(formula, operands, kept), final=True)
            return
        inputs = [self._for_loop(self._view(x)) for x in operands]
        outputs = [self._new_result(node) for node in kept]
        final = group[-1] in self.commits
        if final:
            inputs = [view if view in outputs else self._before_commits(view) for view in inputs]
        inputs = [view.broadcast_to(shape) for view in inputs]
        outputs = [view if view.shape == shape else view.broadcast_to(shape) for view in outputs]
        self._emit(Map(formula, inputs, outputs), final)

    def _for_loop(self, view: View) -> View:
        if self.target.tiling is None or not view.strides or symbolic.hint(view.strides[-1]) < 2:
            return view
        is_transposed = transposition(view, View.fresh(view.dtype, view.shape)) is not None
        return self._copy_of(view) if is_transposed else view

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
                if primitive.takes_strides
                or (view.as_matrix() if primitive is matmul_p else view.is_dense)
                else self._copy_of(view)
                for view in inputs
            ]
            self._emit(Call(node, usable, [self._new_result(node)]))

    def _loop(self, node: Tensor) -> None:
        frame = LoopFrame(node.attrs["loop"], [self._view(x) for x in node.inputs])
        body = _Scheduler(fuse_early(fuse(widen_late(frame.body))), self.target)
        body.views.update(frame.arguments)
        body.destinations.update(zip(body.fused.results, frame.slots, strict=True))
        self.steps += frame.steps(body.plan())
        self.views.update((x, frame.result(x.attrs["number"])) for x in self.consumers[node])

    def _look_at(self, node: Tensor, operand: View) -> View:
        assert node.primitive.view is not None
        if 0 in node.dims:
            return _fresh(node)
        if (seen := node.primitive.view(node, operand.strides)) is None:
            return self._look_at(node, self._copy_of(operand))
        offset, strides = seen
        return replace(operand, shape=node.dims, strides=strides, offset=operand.offset + offset)

    def _view(self, node: Tensor) -> View:
        if node not in self.views:
            self.views[node] = _fresh(node)
            self.views[node].buffer.owner = node
        return self.views[node]

    def _new_result(self, node: Tensor) -> View:
        view = self.destinations.get(node)
        self.views[node] = replace(view, name=node.name) if view else _fresh(node)
        return self.views[node]

    def _before_commits(self, view: View) -> View:
        """A view that still shows the old value after the variables have changed."""
        return self._copy_of(view) if view.buffer in self.overwritten else view

    def _copy_of(self, view: View) -> View:
        if (key := (view.buffer, symbolic.as_key(view))) not in self.copies:
            self.copies[key] = View.fresh(view.dtype, view.shape, view.name)
            self._copy(view, self.copies[key])
        return self.copies[key]

    def _copy(self, source: View, target: View) -> None:
        self._emit(Map(Formula((source.dtype,), (), (0,)), [source], [target]))

    def _emit(self, step: Step, final: bool = False) -> None:
        if step.outputs[0].size:
            (self.final_steps if final else self.steps).append(step)


def _fresh(node: Tensor) -> View:
    return View.fresh(node.dtype, node.dims, node.name)
