"""Connectionist temporal classification, by the forward recursion of Graves et al. (2006).

A row's *states* are its labels with a blank before, between and after them. Each step of one scan
gives the log-probability of all paths that are in each state by then.
"""

import math

from kelpdist import ops
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.channels import moved
from kelpdist.ops.gathering import checked_indices_p
from kelpdist.ops.scanning import scan
from kelpdist.torch.operators.slicing import counting
from kelpdist.torch.rules import Call, translates

# Stands for the logarithm of 0. Unlike minus infinity, it leaves the gradients finite.
_IMPOSSIBLE = -1e30


def _states(labels: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Beyond a row's length, all are blank."""
    width = known.size(labels, 1)
    labels = ops.where(counting(width) < lengths[:, None], labels, blank)
    pairs = ops.merge_axes(ops.stack([ops.zeros_like(labels) + blank, labels], 2), 1)
    return ops.pad(pairs, [(0, 0), (0, 1)], constant_values=blank)


def _in_rows(joined: Tensor, lengths: Tensor, steps: known.Size) -> Tensor:
    """Labels that lie end to end, as a matrix. No path has more of them than steps."""
    padded = ops.pad(joined, [(0, 1)])  # There may be none.
    places = ops.cumsum(lengths, exclusive=True)[:, None] + counting(steps)
    return ops.gather(padded, ops.where(counting(steps) < lengths[:, None], places, 0))


def _shifted(x: Tensor, by: int, filling: float) -> Tensor:
    return ops.pad(x, [(0, 0), (by, 0)], constant_values=filling)[:, :-by]


def _log_of_sum(terms: list[Tensor]) -> Tensor:
    return ops.reduce_logsumexp(ops.stack(terms, -1), -1)


@translates("kelpdist::ctc_loss")
def ctc_loss(
    call: Call, scores: Tensor, labels: Tensor, steps: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """Each row's loss, from log-probabilities of the shape (steps, rows, classes)."""
    labels, steps, lengths = (ops.cast(x, INT64) for x in (labels, steps, lengths))
    longest = known.size(scores, 0)
    steps = checked_indices_p(steps, ops.convert_to_tensor(longest + 1, INT64))
    labels = _in_rows(labels, lengths, longest) if labels.ndim == 1 else labels
    fits = lengths <= steps
    lengths = ops.where(fits, lengths, 0)
    states = _states(labels, lengths, blank)
    may_skip = ops.not_equal(states, _shifted(states, 2, blank))
    is_running = counting(longest)[:, None, None] < steps[:, None]
    scores = ops.where(is_running, scores, 0)
    by_state = ops.gather(moved(scores, 0, -1), states, batch_dims=1)

    def step(now: list[Tensor], before: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (emitted, is_running), (paths,) = now, before
        skipped = ops.where(may_skip, _shifted(paths, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        arrived = _log_of_sum([paths, _shifted(paths, 1, _IMPOSSIBLE), skipped]) + emitted
        return [], [ops.where(is_running, ops.maximum(arrived, _IMPOSSIBLE), paths)]

    is_first = ops.broadcast_like(ops.equal(counting(known.size(states, 1)), 0), states)
    start = ops.where(is_first, call.cast(0), _IMPOSSIBLE)
    _, (paths,) = scan(step, [moved(by_state, -1, 0), is_running], [start])
    ends = paths, _shifted(paths, 1, _IMPOSSIBLE)
    total = _log_of_sum([ops.gather(x, 2 * lengths, batch_dims=1) for x in ends])
    # PyTorch adds the probabilities to the gradient. Behind a log-softmax, that changes nothing.
    mass = ops.reduce_sum(ops.where(is_running, ops.exp(scores), 0), [0, 2])
    has_path = fits & (total > _IMPOSSIBLE / 2)
    return ops.where(has_path, mass - ops.stop_gradient(mass) - total, math.inf)
