"""``tf.contrib.opt``."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kelpdist import checks, ops
from kelpdist.compat.v1._arguments import missing_names, refuse, unsupported
from kelpdist.compat.v1._gradients import gradients
from kelpdist.compat.v1._state import trainable_in
from kelpdist.errors import ArgumentError, GraphError, UnsupportedError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Runner, Tensor, default_session
from kelpdist.optimizers import LBFGS

__all__ = ["ScipyOptimizerInterface"]
__getattr__ = missing_names(__name__)

# SciPy's defaults. Its other options only print, or tune finite differences.
_DEFAULTS = {"maxiter": 15000, "maxfun": 15000, "maxcor": 10, "maxls": 20}
_TOLERANCES = {"ftol": 2.220446049250313e-09, "gtol": 1e-5}
_WITHOUT_EFFECT = ("disp", "iprint", "eps")


class ScipyOptimizerInterface:
    """Minimizes a loss in one call, with the arguments of ``scipy.optimize.minimize``.

    The default method, ``"L-BFGS-B"`` without bounds, is ``kd.optimizers.LBFGS``. All else needs
    SciPy.
    """

    def __init__(
        self,
        loss: Tensor,
        var_list: Iterable[ops.Variable] | None = None,
        equalities: Sequence[Tensor] | None = None,
        inequalities: Sequence[Tensor] | None = None,
        var_to_bounds: Mapping[ops.Variable, tuple[Any, Any]] | None = None,
        **optimizer_kwargs: Any,
    ) -> None:
        if not isinstance(loss, Tensor):
            raise ArgumentError(f"At {user_site()}: the loss must be a tensor, got {loss!r}.")
        self.optimizer_kwargs, self._loss = optimizer_kwargs, loss
        self._variables = trainable_in(loss.graph) if var_list is None else list(var_list)
        self._constraints = [("eq", x) for x in equalities or ()]
        self._constraints += [("ineq", x) for x in inequalities or ()]
        self._bounds = dict(var_to_bounds or {})
        self._gradients: dict[Tensor, list[Any]] = {}
        self._rules: dict[tuple[Any, ...], LBFGS] = {}

    def minimize(
        self,
        session: Runner | None = None,
        feed_dict: Mapping[Any, Any] | None = None,
        fetches: Sequence[Any] | None = None,
        step_callback: Callable[[Array], object] | None = None,
        loss_callback: Callable[..., object] | None = None,
        **run_kwargs: Any,
    ) -> None:
        """``loss_callback`` gets the ``fetches`` of each evaluation, and ``step_callback`` the
        variables after each iteration, as one vector.
        """
        refuse("ScipyOptimizerInterface.minimize", **run_kwargs)
        if (session := session or default_session.get()) is None:
            raise GraphError(f"At {user_site()}: there is no default session. Pass one.")
        settings = {"method": "L-BFGS-B", **self.optimizer_kwargs}
        is_plain = str(settings["method"]).upper() == "L-BFGS-B"
        is_plain &= not self._constraints and not self._bounds
        minimize = self._by_lbfgs if is_plain else self._by_scipy
        minimize(settings, session, feed_dict or {}, fetches or (), step_callback, loss_callback)

    def _by_lbfgs(
        self,
        settings: Mapping[str, Any],
        session: Runner,
        feeds: Mapping[Any, Any],
        fetches: Sequence[Any],
        on_step: Callable[[Array], object] | None,
        on_evaluation: Callable[..., object] | None,
    ) -> None:
        for name in settings:
            checks.among("argument of L-BFGS-B", name, ("method", "options", "tol"))
        tol, given = settings.get("tol"), settings.get("options") or {}
        tolerances = _TOLERANCES if tol is None else dict.fromkeys(_TOLERANCES, tol)
        for name in given:
            checks.among("option of L-BFGS-B", name, [*_DEFAULTS, *_TOLERANCES, *_WITHOUT_EFFECT])
        options = {**_DEFAULTS, **tolerances, **given}
        key = int(options["maxcor"]), int(options["maxls"]), options["ftol"], options["gtol"]
        if key not in self._rules:  # A rule keeps the ops of its gradient, and so their plan.
            self._rules[key] = LBFGS(
                history_size=key[0],
                max_line_search=key[1],
                loss_tolerance=key[2],
                gradient_tolerance=key[3],
            )

        def report(iteration: int, loss: float) -> None:
            if on_step is not None:
                on_step(_packed(session.run(self._variables)))

        self._rules[key].reset()
        self._rules[key].run(
            session,
            self._loss,
            feeds,
            self._variables,
            max_iterations=int(options["maxiter"]),
            max_evaluations=int(options["maxfun"]),
            on_step=report,
            fetches=fetches,
            on_evaluation=on_evaluation,
        )

    def _by_scipy(
        self,
        settings: Mapping[str, Any],
        session: Runner,
        feeds: Mapping[Any, Any],
        fetches: Sequence[Any],
        on_step: Callable[[Array], object] | None,
        on_evaluation: Callable[..., object] | None,
    ) -> None:
        try:
            from scipy.optimize import minimize
        except ImportError:
            raise UnsupportedError(
                f"At {user_site()}: only L-BFGS-B without bounds or constraints works without "
                "SciPy. Install it with `pip install scipy`."
            ) from None

        def run(wanted: Any, position: Array) -> Any:
            return session.run(wanted, {**feeds, **self._unpacked(position)})

        def objective(position: Array) -> tuple[float, Array]:
            loss, slopes, fetched = run([self._loss, self._slopes(self._loss), fetches], position)
            if on_evaluation is not None:
                on_evaluation(*fetched)
            return float(np.sum(loss)), _packed(slopes)

        def constraint(kind: str, x: Tensor) -> dict[str, Any]:
            if x.shape not in ((), (1,)):
                raise unsupported(f"a constraint of shape {x.shape}", "Pass a list of scalars.")
            return {
                "type": kind,
                "fun": lambda position: _packed([run(x, position)]),
                "jac": lambda position: _packed(run(self._slopes(x), position)),
            }

        result = minimize(
            objective,
            _packed(session.run(self._variables)),
            jac=True,
            bounds=self._packed_bounds() if self._bounds else None,
            constraints=list(itertools.starmap(constraint, self._constraints)),
            callback=on_step,
            **settings,
        )
        for variable, value in self._unpacked(result.x).items():
            variable.set_value(value)

    def _slopes(self, y: Tensor) -> list[Any]:
        if y not in self._gradients:
            self._gradients[y] = gradients(y, self._variables, unconnected_gradients="zero")
        return self._gradients[y]

    def _unpacked(self, position: Array) -> dict[ops.Variable, Array]:
        ends = np.cumsum([math.prod(each.dims) for each in self._variables])
        pairs = zip(self._variables, np.split(position, ends[:-1]), strict=True)
        return {each: part.astype(each.dtype).reshape(each.dims) for each, part in pairs}

    def _packed_bounds(self) -> Array:
        limits = [(v.dims, self._bounds.get(v, (-np.inf, np.inf))) for v in self._variables]
        sides = (
            _packed([np.broadcast_to(pair[at], dims) for dims, pair in limits]) for at in (0, 1)
        )
        return np.stack(list(sides), 1)


def _packed(arrays: Sequence[Any]) -> Array:
    return np.concatenate([np.ravel(each) for each in arrays], dtype=np.float64)
