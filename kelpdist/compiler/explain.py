"""The report of ``Session.explain``: what a step computes, sends and holds on one rank."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from kelpdist.compiler import pipeline
from kelpdist.compiler.collectives.traffic import bytes_sent
from kelpdist.compiler.computation import Computation, input_p
from kelpdist.compiler.division import group_of
from kelpdist.compiler.outlook import Outlook, outlook_lines
from kelpdist.compiler.plan import Collective, Plan
from kelpdist.compiler.printing import (
    Row,
    aligned,
    computation_lines,
    numbers_of,
    origin,
    plan_lines,
    type_of,
)
from kelpdist.compiler.recomputation import original_name
from kelpdist.compiler.spmd.propagation import Placements
from kelpdist.compiler.target import Target
from kelpdist.graph.placement import PARTIAL, REPLICATE
from kelpdist.graph.primitive import is_constant
from kelpdist.graph.sum_tree import holder_list
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite


def report(
    step: Computation, job: Target, device: str, header_bytes: int, outlook: Outlook | None = None
) -> str:
    numbers = numbers_of(step)
    origins = {numbers.get(node, node.name): node for node in step.nodes}
    renamed = _renamed(step, numbers)
    plan, placements = pipeline.compile_step(renamed, target := job)
    among_all = placements
    groups = outlook.divide(renamed, job, plan, 0).groups if outlook and job.spans_machines else 1
    if groups > 1:
        plan, placements = pipeline.compile_step(
            renamed, target := job.among(group_of(job, groups))
        )
    placed = {old: placements.of[new] for old, new in zip(step.nodes, renamed.nodes, strict=True)}
    sections = {
        "Ops, with the shapes of the whole batch": computation_lines(step, placed),
        f"Kernels, with the shapes on rank {job.rank}": plan_lines(plan),
    }
    if target.spans_machines or placements.from_operands:
        sections["The way of each gradient"] = aligned(list(_ways(placements, origins)))
    sections["Collectives"] = _collectives(plan, job, target, origins, header_bytes)
    sections["Peak memory"] = _memory(plan, job)
    sections["What cannot be split"] = list(_unsplit(among_all, placements, origins))
    if outlook:
        sections[f"Estimated time, over {outlook.costs.link}"] = outlook_lines(step, job, outlook)
    ranks, hosts = _counted(job.size, "rank"), _counted(len(job.machine_sizes), "host")
    parts = [f"One step on {ranks} of {hosts}, on the device {device}."]
    if groups > 1:
        who = "host" if groups == len(job.machine_sizes) else f"of {groups} groups of hosts"
        parts[0] += f" It is not split among them: each {who} takes the whole batch."
    if job.size > 1:
        parts[0] += f" Besides the header, rank {job.rank} sends {_bytes_sent(plan, target)}."
    for title, lines in sections.items():
        parts.append("\n  ".join([f"{title}:", *(lines or ["nothing"])]))
    return "\n\n".join(parts)


def _renamed(step: Computation, names: dict[Tensor, str]) -> Computation:
    """Every pass hands a node's name on to what it makes of it, so a plan shows these names."""

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if node not in names:
            return node
        twin = copy.copy(node)
        twin.inputs, twin.name = tuple(operands), names[node]
        return twin

    forward = {new: step.forward[x.name] for x, new in names.items() if x.name in step.forward}
    return replace(step.with_outputs(rewrite(step.outputs, rule, {})), forward=forward)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _ways(placements: Placements, origins: dict[str, Tensor]) -> Iterator[Row]:
    for node, placement in placements.of.items():
        if node in placements.from_operands:
            way = "gather its operands"
        elif node in placements.by_rows:
            way = "send ids and rows"
        elif placement is PARTIAL and node.ndim > 1:
            way = "reduce"
        else:
            continue
        yield [node.name, type_of(node), way, origin(origins[node.name])]


def _collectives(
    plan: Plan, job: Target, target: Target, origins: dict[str, Tensor], header_bytes: int
) -> list[str]:
    if job.size == 1:
        return []
    rows: list[Row] = [[f"all-gather of the header: {header_bytes} bytes"]]
    for collective in plan.collectives:
        values = [*collective.parts, *(each.send for each in collective.transfers)]
        rows.append([_title(collective, sum(value.nbytes for value in values), target)])
        for value in values:
            size = _counted(value.nbytes, "byte")
            known = value.name if value.name in origins else original_name(value.name)
            rows.append([f"    {value.name}", size, origin(origins[known])])
    return aligned(rows)


def _bytes_sent(plan: Plan, target: Target) -> str:
    total = sum(bytes_sent(each, target) for each in plan.collectives)
    return "at most " * any(each.transfers for each in plan.collectives) + _counted(total, "byte")


def _title(collective: Collective, nbytes: int, target: Target) -> str:
    message, size = collective.message, _counted(nbytes, "byte")
    if collective.kind == "all_to_all":
        return f"all-to-all, at most: {size}"
    if collective.kind != "all_reduce":
        title = "all-gather" + " in shared memory" * message.buffer.shared
        padding = f", or {message.nbytes:,} with padding" * (message.nbytes > nbytes)
        return f"{title}{' during the backward pass' * collective.early}: {size}{padding}"
    if not collective.parts:
        return "all-reduce of a failure flag"
    title = "all-reduce" + " during the backward pass" * collective.early
    title += ", halved by bfloat16" * collective.compressed
    if message.buffer.shared:
        within = "reduce-scatter" if collective.is_bucket else "all-reduce"
        title = f"{within} in shared memory" + f", then {title}" * target.spans_machines
    packed = message.shape[1] * message.dtype.itemsize
    padding = f", or {packed:,} with padding" * (packed > nbytes)
    return (
        f"{title}: {size}{padding}, in {_counted(len(holder_list(collective.holders)), 'partial')}"
    )


def _memory(plan: Plan, target: Target) -> list[str]:
    views = [*plan.results, *(x for step in plan.steps for x in (*step.inputs, *step.outputs))]
    owned = {view.buffer: view.buffer.owner for view in views if view.buffer.owner is not None}
    constants = sum(buffer.nbytes for buffer, owner in owned.items() if is_constant(owner))
    shared = sum(buffer.nbytes for buffer in owned if buffer.shared)
    own = sum(buffer.nbytes for buffer in owned) - constants - shared
    sizes = {
        "variables": own,
        "constants": constants,
        "feeds, activations and messages": plan.arena_bytes,
        f"in all, on rank {target.rank}": own + constants + plan.arena_bytes,
    }
    if plan.shared_bytes:
        sizes["variables, once a host"] = shared
        sizes["gradients and their operands, once a host"] = plan.shared_bytes
    width = len(f"{max(sizes.values()):,}")
    return [f"{size:{width},} bytes  {what}" for what, size in sizes.items() if size]


def _unsplit(
    placements: Placements, in_group: Placements, origins: dict[str, Tensor]
) -> Iterator[str]:
    feeds = (x for x in placements.of if x.primitive is input_p and x.ndim and placements.size > 1)
    for feed in (x for x in feeds if placements.of[x] is in_group.of[x] is REPLICATE):
        if (axis := feed.attrs["axis"]) is None:
            reason = "its first size is not None, and its placeholder names no other batch_axis"
        else:
            reason = f"it has {_counted(feed.dims[axis], 'row')} for {placements.size} ranks"
        yield f"the feed {feed.label}: {reason}"
    for node, reason in (placements.unsplittable | placements.whole_work).items():
        yield f"{node.name}, {origins[node.name].label}: {reason}"
