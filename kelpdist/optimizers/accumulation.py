"""The gradient of one large batch, gathered from micro-batches of any sizes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from kelpdist import ops
from kelpdist.autodiff import gradients
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph import dtypes
from kelpdist.graph.graph import lend_to_trials
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops import Variable
from kelpdist.optimizers.terms import STEADY, SUMMED, Terms

# What a mean over the micro-batch divides by, or "sum" for a loss that divides by nothing.
Weight: TypeAlias = Tensor | float | Literal["sum"]
Weights: TypeAlias = Weight | Mapping[Tensor, Weight]


class Accumulation:
    """Keeps ``Σ weight * gradient`` and ``Σ weight``, apart for terms whose weights differ.

    Terms that read no data, such as weight penalties, are the same in every micro-batch. They
    are not kept, and so count once.
    """

    def __init__(
        self,
        steps: int,
        slot: Callable[[Variable, str], Variable],
        scalar: Callable[[str], Variable],
    ) -> None:
        self.steps, self._slot, self._scalar = steps, slot, scalar
        # For each gradient handed out, the running totals with its micro-batch added.
        self._totals: dict[Tensor, dict[Variable, Tensor]] = {}
        self._applied: set[Variable] | None = None
        lend_to_trials(self)

    def gradients(
        self, loss: Tensor, variables: Sequence[Variable], weight: Weights | None
    ) -> list[Tensor | None]:
        """Those of all micro-batches since the last step, with the one that is fed."""
        groups, penalties = _grouped(loss, weight)
        totals: dict[Variable, Tensor] = {}
        parts: defaultdict[Variable, list[Tensor]] = defaultdict(list)
        for number, (own_weight, terms) in enumerate(groups.items()):
            fresh = _reached(terms, variables)
            for variable, part in self._gather(number, fresh, own_weight, totals).items():
                parts[variable].append(part)
        for variable, gradient in _reached(penalties, variables).items():
            parts[variable].append(gradient)
        found = {variable: ops.identity(ops.add_n(each)) for variable, each in parts.items()}
        self._totals.update(dict.fromkeys(found.values(), totals))
        return [found.get(variable) for variable in variables]

    def _gather(
        self,
        number: int,
        fresh: Mapping[Variable, Tensor],
        weight: Weight,
        totals: dict[Variable, Tensor],
    ) -> dict[Variable, Tensor]:
        def add(slot: Variable, value: Tensor) -> Tensor:
            return totals.setdefault(slot, slot + value)

        if isinstance(weight, str):
            return {v: add(self._slot(v, "summed_gradient"), g) for v, g in fresh.items()}
        own = ops.ensure_shape(ops.cast(weight, dtypes.FLOAT64), ())
        total = add(self._scalar(f"total_weight_{number}"), own)
        divisor = ops.where(ops.equal(total, 0), 1, total)
        means = {}
        for v, gradient in fresh.items():
            # The mean of a micro-batch without weight may well be 0 / 0.
            weighted = ops.where(ops.equal(own, 0), 0, gradient * ops.cast(own, v.dtype))
            gathered = add(self._slot(v, f"weighted_gradient_{number}"), weighted)
            means[v] = gathered / ops.cast(divisor, v.dtype)
        return means

    def when_due(
        self, updates: Mapping[Variable, Tensor], given: Mapping[Variable, Tensor]
    ) -> dict[Variable, Tensor]:
        """``updates`` on the last micro-batch of a step, and on the others only the gathering."""
        totals = self._totals_behind(given)
        if self._applied not in (None, {*totals, *given}):
            raise GraphError(
                f"At {user_site()}: this optimizer already accumulates gradients for other "
                "variables, or for a loss that is weighted otherwise. Make a new optimizer."
            )
        self._applied = {*totals, *given}
        seen = self._scalar("micro_batches")
        due = seen + 1 >= self.steps
        kept = {slot: ops.where(due, 0, new) for slot, new in {**totals, seen: seen + 1}.items()}
        return {old: ops.where(due, new, old) for old, new in updates.items()} | kept

    def _totals_behind(self, given: Mapping[Variable, Tensor]) -> dict[Variable, Tensor]:
        """The caller may have clipped or checked the gradients since they were handed out."""
        sources = [
            {id(self._totals[n]): self._totals[n] for n in nodes if n in self._totals}
            for nodes in (topological([gradient], self._totals) for gradient in given.values())
        ]
        if any(len(each) != 1 or each.keys() != sources[0].keys() for each in sources):
            raise ArgumentError(
                f"At {user_site()}: with gradient_accumulation_steps, all gradients must come "
                "from one call of this optimizer's compute_gradients(loss, weight=...)."
            )
        return next(iter(sources[0].values()))


def _reached(terms: list[Tensor], variables: Sequence[Variable]) -> dict[Variable, Tensor]:
    pairs = zip(variables, gradients(terms, variables), strict=True) if terms else ()
    return {variable: gradient for variable, gradient in pairs if gradient is not None}


def _grouped(loss: Tensor, weight: Any) -> tuple[dict[Weight, list[Tensor]], list[Tensor]]:
    """The terms that read data by their weight, and the other terms."""
    if weight is None:
        raise ArgumentError(
            f"At {user_site()}: to accumulate gradients, say how micro-batches combine. For a "
            "mean, pass what it divides by, such as weight=kd.shape(x)[0] or the sum of the "
            "sample weights; for a sum, pass weight='sum'."
        )
    loss = loss if loss.shape == () else ops.reduce_sum(loss)
    graph = Terms(loss)
    declared = weight if isinstance(weight, Mapping) else {loss: weight}
    groups: defaultdict[Weight, list[Tensor]] = defaultdict(list)
    penalties = []
    for part in graph.addends(loss, kept=declared):
        for term in graph.addends(part):
            if not graph.reads_data(term):
                penalties.append(term)
            else:
                groups[_checked(term, graph, declared.get(part))].append(term)
    return groups, penalties


def _checked(term: Tensor, graph: Terms, weight: Any) -> Weight:
    growth = graph.growth[term]
    is_sum = isinstance(weight, str) and weight == "sum"
    if weight is None:
        problem = (
            f"it is not known how micro-batches combine in the loss's term {term.label}. Write "
            "it as one reduce_mean or reduce_sum over the rows; for minimize, add it to weight="
        )
    elif not (is_sum or isinstance(weight, Tensor) or _is_count(weight)):
        problem = f"weight is 'sum', a scalar tensor or a number above 0, got {weight!r}"
    elif growth == STEADY | SUMMED:
        problem = (
            f"{term.label} mixes a sum over rows with a mean or a penalty. Write the loss as "
            "a + b, and if both read data, pass weight={a: 'sum', b: rows}"
        )
    elif growth == STEADY and is_sum:
        problem = f"{term.label} is a mean over rows, not a sum. Pass its divisor as weight="
    elif growth == SUMMED and not is_sum:
        problem = f"{term.label} is a sum over rows, not a mean. Pass weight='sum'"
    elif growth == STEADY and not isinstance(weight, Tensor):
        problem = (
            f"{term.label} is a mean over any number of rows, so its weight cannot be fixed at "
            f"{weight}. Pass a tensor, such as kd.shape(x)[0]"
        )
    elif growth == STEADY and graph.contradicts(term, weight):
        problem = (
            f"{term.label} does not divide by the weight {weight.label}. For a weighted or masked "
            "mean pass the sum of the weights, and for a plain mean the number of rows"
        )
    else:
        return weight
    raise ArgumentError(f"At {user_site()}: cannot accumulate gradients: {problem}.")


def _is_count(weight: Any) -> bool:
    return isinstance(weight, (int, float)) and 0 < weight < float("inf")
