"""Limited-memory BFGS (Liu and Nocedal 1989).

The session computes the loss and its gradient, and gives all ranks the same bits. Each rank then
does the same float64 arithmetic on them, so all take the same decisions.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError, CheckpointError, NonFiniteError, UnsupportedError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Runner, Tensor
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.ops import Variable, program_order
from kelpdist.optimizers.accumulation import Weights
from kelpdist.optimizers.curvature import Curvature, dot
from kelpdist.optimizers.flat_loss import FlatLoss
from kelpdist.optimizers.line_search import Trial, search
from kelpdist.optimizers.optimizer import Optimizer
from kelpdist.optimizers.options import OptimizerOptions
from kelpdist.optimizers.pairs import checked_pairs

_ADVICE = dict.fromkeys(
    OptimizerOptions.__annotations__,
    "L-BFGS follows the loss's true gradient. Express what you want as a term of the loss.",
)


class Result(NamedTuple):
    loss: float
    iterations: int
    evaluations: int
    converged: bool
    reason: str


class LBFGS(Optimizer):
    """A quasi-Newton method with a strong Wolfe line search, for smooth losses on whole data sets.

    An iteration evaluates the loss once or several times, so it is no op: with a session, call
    ``run``. In ``Model.fit``, all rows make one batch by default, a step takes up to
    ``iterations_per_step`` iterations and logs what they reach, and training on one batch of arrays
    ends once it has converged. It keeps ``2 * history_size`` float64 copies of the variables on
    each rank, from one call to the next.

    Args:
        learning_rate: The step length that each line search tries first.
        history_size: How many of the latest steps estimate the curvature.
        iterations_per_step: The most iterations that ``fit`` takes on a batch.
        gradient_tolerance: It has converged if no element of the gradient is larger than this.
        loss_tolerance: It has converged if an iteration lowers the loss by no more than
            ``loss_tolerance * max(abs(loss), 1)``.
        max_line_search: The most evaluations in one line search.
        name: The name scope of the optimizer's variables.
        **unsupported: The other optimizers' options, which raise an ``UnsupportedError``.
    """

    def __init__(
        self,
        learning_rate: float = 1.0,
        *,
        history_size: int = 50,
        iterations_per_step: int = 20,
        gradient_tolerance: float = 1e-8,
        loss_tolerance: float = 1e-14,
        max_line_search: int = 25,
        name: str | None = None,
        **unsupported: Any,
    ) -> None:
        refuse_arguments(type(self), unsupported, _ADVICE)
        super().__init__(checks.positive("learning_rate", learning_rate), name=name)
        self.history_size = checks.whole_number("history_size", history_size)
        self.iterations_per_step = checks.whole_number("iterations_per_step", iterations_per_step)
        self.gradient_tolerance = checks.non_negative("gradient_tolerance", gradient_tolerance)
        self.loss_tolerance = checks.non_negative("loss_tolerance", loss_tolerance)
        self.max_line_search = checks.whole_number("max_line_search", max_line_search)
        self._losses: dict[tuple[Tensor, tuple[Variable, ...] | None], FlatLoss] = {}
        self.reset()

    def reset(self) -> None:
        """Forget the curvature, as is best when the loss has become quite another."""
        self._curvature: Curvature | None = None
        self._trained: list[int] | None = None  # The serial numbers of its variables.

    def run(
        self,
        session: Runner,
        loss: Tensor,
        feed_dict: Mapping[Any, Any] | None = None,
        var_list: Iterable[Variable] | None = None,
        *,
        max_iterations: int = 15000,
        max_evaluations: int | None = None,
        on_step: Callable[[int, float], bool | None] | None = None,
        fetches: Sequence[Any] = (),
        on_evaluation: Callable[..., object] | None = None,
    ) -> Result:
        """Minimize a loss, until it has converged or a limit is reached.

        The variables change after each iteration. Random ops draw once for the whole call.

        Args:
            session: Runs the loss and its gradient. Under mpirun, it shares out the rows.
            loss: The tensor to minimize. Its elements are summed.
            feed_dict: The feeds of every evaluation.
            var_list: The variables to train; by default all trainable ones behind the loss.
            max_iterations: The most iterations.
            max_evaluations: The most evaluations of the loss, if there is to be a limit.
            on_step: Called after each iteration with its number, from 1, and the loss. If it
                returns true, the run ends. It must decide alike on all ranks.
            fetches: Tensors to compute in each evaluation.
            on_evaluation: Called after each evaluation, with a value for each of ``fetches``.

        Returns:
            A named tuple of the final ``loss``, the numbers of ``iterations`` and ``evaluations``,
            whether it has ``converged``, and the ``reason`` for ending, in words.
        """
        if not hasattr(session, "run") or isinstance(session, Tensor):
            raise ArgumentError(f"At {user_site()}: run takes a session first, got {session!r}.")
        checks.whole_number("max_iterations", max_iterations, minimum=0)
        if max_evaluations is not None:
            checks.whole_number("max_evaluations", max_evaluations)
        flat = self._flat_loss(loss, var_list)
        function = flat.function(session, feed_dict or {}, fetches)
        descent = _Descent(self, self._curvature_for(flat), function, on_evaluation)
        descent.begin(flat.flat(session.run(flat.variables)), max_evaluations)
        with loss.graph.as_default():
            count = self.iterations
        while not (reason := descent.reason_to_end(max_iterations)):
            if descent.iterate():
                flat.assign(descent.point.position)
                count.set_value(count.numpy() + 1)
                if on_step is not None and on_step(descent.iterations, descent.point.loss):
                    reason = "on_step asked to stop"
                    break
        counts = descent.iterations, descent.evaluations
        return Result(descent.point.loss, *counts, bool(descent.convergence), reason)

    def minimize(
        self,
        loss: Tensor,
        var_list: Iterable[Variable] | None = None,
        *,
        weight: Weights | None = None,
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Tensor:
        # In a model's step, the iterations come before the run of its ops.
        if (program := program_order.current()) is None or global_step is not None:
            self._updates({})
        variables = None if var_list is None else list(var_list)
        _ = self.iterations  # So that a checkpoint finds it.
        program.optimizers.append(self)
        program.descents.append(functools.partial(self._step_of_fit, loss, variables))
        return ops.no_op(name)

    def _step_of_fit(
        self, loss: Tensor, variables: list[Variable] | None, session: Runner, feeds: Any
    ) -> bool:
        """Whether more steps on this batch would be of no use."""
        result = self.run(session, loss, feeds, variables, max_iterations=self.iterations_per_step)
        return result.converged or not result.iterations

    def _flat_loss(self, loss: Tensor, var_list: Iterable[Variable] | None) -> FlatLoss:
        if not isinstance(loss, Tensor):
            raise ArgumentError(f"At {user_site()}: the loss must be a tensor, got {loss!r}.")
        key = loss, None if var_list is None else tuple(var_list)
        if key not in self._losses:
            with loss.graph.as_default():
                total = loss if loss.shape == () else ops.reduce_sum(loss)
                self._losses[key] = FlatLoss(
                    total, checked_pairs(self.compute_gradients(total, key[1]))
                )
        return self._losses[key]

    def _curvature_for(self, flat: FlatLoss) -> Curvature:
        trained = [variable.serial for variable in flat.variables]
        if self._curvature is None or self._trained not in (None, trained):
            self._curvature = Curvature(self.history_size)
        if any(pair.step.size != flat.size for pair in self._curvature.pairs):
            raise CheckpointError(
                f"The state that {self.name} has loaded is for other variables. Call its reset()."
            )
        self._trained = trained
        return self._curvature

    def state_dict(self) -> dict[str, Any]:
        """The curvature, for the ``state`` of a ``Saver``. ``Checkpoint`` keeps it by itself."""
        pairs = () if self._curvature is None else self._curvature.pairs
        return {"steps": [x.step for x in pairs], "changes": [x.change for x in pairs]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take up a curvature again.

        Args:
            state: What ``state_dict`` returned.
        """
        self._curvature, self._trained = Curvature(self.history_size), None
        for step, change in zip(state["steps"], state["changes"], strict=True):
            self._curvature.remember(np.array(step), np.array(change))

    def _updates(self, given: Mapping[Variable, Tensor]) -> NoReturn:
        raise UnsupportedError(
            f"At {user_site()}: an iteration of L-BFGS evaluates the loss several times, so it "
            "cannot be an op. Call optimizer.run(session, loss, feed_dict); or in train_step, "
            "optimizer.minimize(loss)."
        )


class _Descent:
    """One call of ``run``."""

    def __init__(
        self,
        settings: LBFGS,
        curvature: Curvature,
        function: Callable[[Array], tuple[Array, float, Array, list[Any]]],
        on_evaluation: Callable[..., object] | None,
    ) -> None:
        self._settings, self._curvature = settings, curvature
        self._function, self._on_evaluation = function, on_evaluation
        self.iterations = self.evaluations = 0
        self.convergence, self._is_stuck = "", False

    def begin(self, position: Array, max_evaluations: int | None) -> None:
        self._most_evaluations = math.inf if max_evaluations is None else max_evaluations
        self.point = self._trial(position, np.zeros_like(position), 0.0)
        if math.isinf(self.point.loss):
            raise NonFiniteError("L-BFGS cannot start: the loss or its gradient is not finite")
        self._check_convergence(decrease=math.inf)

    def reason_to_end(self, max_iterations: int) -> str:
        if self.convergence:
            return self.convergence
        if self.iterations >= max_iterations:
            return "max_iterations was reached"
        if self.evaluations >= self._most_evaluations:
            return "max_evaluations was reached"
        return "the line search finds no lower loss" if self._is_stuck else ""

    def iterate(self) -> bool:
        """Whether it moved. If not, the next call goes straight downhill."""
        start, pairs = self.point, self._curvature.pairs
        with np.errstate(all="ignore"):
            direction = self._curvature.direction(start.gradient)
            start = start._replace(length=0.0, slope=dot(start.gradient, direction))
        found = start
        if -math.inf < start.slope < 0:
            # Without a curvature, nothing tells the scale: try a step of unit length.
            length = self._settings.learning_rate / (1.0 if pairs else math.sqrt(-start.slope))
            limit = min(self._settings.max_line_search, self._most_evaluations - self.evaluations)
            along = functools.partial(self._trial, start.position, direction)
            found = search(along, start, length, int(limit))
        if found is start:
            if self.evaluations < self._most_evaluations:
                self._is_stuck = not pairs
                pairs.clear()
            return False
        with np.errstate(all="ignore"):
            step, change = found.position - start.position, found.gradient - start.gradient
            self._curvature.remember(step, change)
        self.point, self.iterations = found, self.iterations + 1
        self._check_convergence(start.loss - found.loss)
        return True

    def _trial(self, origin: Array, direction: Array, length: float) -> Trial:
        with np.errstate(all="ignore"):
            position, loss, gradient, fetched = self._function(origin + length * direction)
            slope = dot(gradient, direction)  # One NaN or infinity in the gradient spoils it.
        self.evaluations += 1
        if self._on_evaluation is not None:
            self._on_evaluation(*fetched)
        is_finite = math.isfinite(loss) and math.isfinite(slope)
        return Trial(length, loss if is_finite else math.inf, slope, position, gradient)

    def _check_convergence(self, decrease: float) -> None:
        if np.abs(self.point.gradient).max() <= self._settings.gradient_tolerance:
            self.convergence = "the gradient is within gradient_tolerance"
        elif decrease <= self._settings.loss_tolerance * max(abs(self.point.loss), 1):
            self.convergence = "the loss fell by no more than loss_tolerance"
