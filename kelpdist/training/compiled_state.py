"""What was frozen at ``compile``. It stays so, so two models may share a layer that one freezes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kelpdist import console
from kelpdist.graph.sites import user_site
from kelpdist.ops import Variable


class CompiledState:
    def __init__(self, weights: Iterable[Variable] = ()) -> None:
        self._flags: dict[Variable, tuple[bool, bool]] = {}
        self._warned_of: set[Variable] = set()
        self.include(weights)

    def include(self, weights: Iterable[Variable]) -> None:
        """Weights that were not built at ``compile`` are taken as the first step finds them."""
        for weight in weights:
            self._flags.setdefault(weight, (weight.trainable, weight.frozen))

    def changed(self) -> list[Variable]:
        return [w for w, then in self._flags.items() if (w.trainable, w.frozen) != then]

    @contextmanager
    def restored(self) -> Iterator[None]:
        now = {w: (w.trainable, w.frozen) for w in self.changed()}
        for weight in now:
            weight.trainable, weight.frozen = self._flags[weight]
        try:
            yield
        finally:
            for weight in now:
                weight.trainable, weight.frozen = now[weight]

    def warn_of_changes(self, model: str) -> None:
        if not (new := [w for w in self.changed() if w not in self._warned_of]):
            return
        self._warned_of.update(new)
        others = f" and {len(new) - 1} more" * (len(new) > 1)
        console.warn(
            f"trainable has changed for '{new[0].name}'{others} since '{model}' was compiled, and "
            "fit trains what was trainable then. For the change to count, call compile again.",
            user_site(),
        )
