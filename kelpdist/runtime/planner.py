"""Makes a request's plans: by the passes at first, and from templates once sizes keep changing."""

from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from kelpdist.compiler import pipeline
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.division import Division
from kelpdist.compiler.pipeline import Compiled
from kelpdist.compiler.target import Target
from kelpdist.compiler.templates import StepTemplate
from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import Array
from kelpdist.graph.shapes import Dims
from kelpdist.runtime import feeds
from kelpdist.runtime.request import Request

# The feeds' shapes end to end, but of fed integers that decide a shape, the values.
Sizes: TypeAlias = tuple[int, ...]

# A trace costs more than a plain run of the passes, and many jobs have one short last batch.
_PLAIN_SHAPES = 2
_MOST_TEMPLATES = 8


class _FeedForm(NamedTuple):
    """What all plans of one planner assume of a feed."""

    length: int  # Of its part of the sizes.
    static_shape: Dims | None = None
    static_bytes: bytes | None = None  # Unless the sizes hold the value.


def form_and_sizes(
    request: Request, values: Sequence[feeds.Value]
) -> tuple[tuple[_FeedForm, ...], Sizes]:
    form, sizes = list[_FeedForm](), list[int]()
    for slot, value in zip(request.slots, values, strict=True):
        feeds.check_shape(slot.target, value.shape)
        if not slot.static:
            form.append(_FeedForm(len(value.shape)))
            sizes += value.shape
        elif symbolic.has_items(array := feeds.whole(slot.target, value)):
            form.append(_FeedForm(array.size, array.shape))
            sizes += array.ravel().tolist()
        else:
            form.append(_FeedForm(0, array.shape, array.tobytes()))
    return tuple(form), tuple(sizes)


class Planner:
    def __init__(self, request: Request, form: Sequence[_FeedForm], first: Sizes) -> None:
        self._request, self._form, self._first = request, form, first
        self._varying: set[int] = set()
        self._templates: deque[StepTemplate] = deque(maxlen=_MOST_TEMPLATES)  # The newest first.
        self._latest: tuple[Sizes, Computation] | None = None
        self._misses, self._credit = 0, _MOST_TEMPLATES // 2
        self.divisions: dict[Hashable, Division] = {}  # Among hosts, by rough sizes.

    @property
    def has_templates(self) -> bool:
        return bool(self._templates)

    def step(self, sizes: Sizes) -> Computation:
        """The step for these sizes, or a template's. So only its structure may be read."""
        self._varying.update(at for at, x in enumerate(sizes) if x != self._first[at])
        template = next((x for x in self._templates if x.fits(sizes)), None)
        template = template or self._new_template(sizes)
        return template.step if template else self.plain_step(sizes)

    def plain_step(self, sizes: Sizes) -> Computation:
        if self._latest is None or self._latest[0] != sizes:
            self._latest = sizes, self._specialized(sizes)
        return self._latest[1]

    def compiled(
        self, sizes: Sizes, target: Target, afresh: bool
    ) -> tuple[Compiled, Sequence[int]]:
        """The plan, and the sizes that it was tiled for. ``afresh`` insists on these ones."""
        for template in [x for x in self._templates if not afresh or x.sizes == sizes]:
            if compiled := self._from(template, sizes, target):
                self._credit += template.sizes != sizes
                return compiled, template.sizes
        was_tried = self._latest is not None and self._latest[0] == sizes
        new = None if was_tried else self._new_template(sizes)
        compiled = self._from(new, sizes, target) if new else None
        return compiled or pipeline.compile_step(self.plain_step(sizes), target), sizes

    def varying_feeds(self) -> list[str]:
        owners = [
            slot.target.label
            for slot, form in zip(self._request.slots, self._form, strict=True)
            for _ in range(form.length)
        ]
        return list(dict.fromkeys(owners[at] for at in sorted(self._varying)))

    def _new_template(self, sizes: Sizes) -> StepTemplate | None:
        """Where templates have served no other sizes, they are tried less and less often."""
        self._misses += 1
        if self._misses <= _PLAIN_SHAPES or (self._credit <= 0 and self._misses.bit_count() > 1):
            return None
        self._credit -= 1
        try:
            template = StepTemplate(self._specialized, sizes, self._varying)
        except Exception:  # If the feeds are to blame, the plain passes say so.
            return None
        self._templates.appendleft(template)
        return template

    def _from(self, template: StepTemplate, sizes: Sizes, target: Target) -> Compiled | None:
        try:
            return template.compiled(target, sizes)
        except Exception:  # Likewise. Or some rule cannot take symbols, which costs only time.
            self._templates.remove(template)
            self.plain_step(sizes)
            return None

    def _specialized(self, sizes: Sequence[int]) -> Computation:
        shapes, statics, start = list[Dims](), list[Array](), 0
        for slot, form in zip(self._request.slots, self._form, strict=True):
            own, start = tuple(sizes[start : start + form.length]), start + form.length
            shapes.append(own if form.static_shape is None else form.static_shape)
            if form.static_bytes is not None:
                flat = np.frombuffer(form.static_bytes, slot.target.dtype)
                statics.append(flat.reshape(shapes[-1]))
            elif slot.static:
                statics.append(symbolic.array(own, slot.target.dtype, shapes[-1]))
        return self._request.specialized(shapes, statics)
