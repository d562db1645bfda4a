"""The preprocessing that was fitted on the training rows, and the decoding of outputs."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from kelpdist.errors import CheckpointError, ShapeError
from kelpdist.graph.dtypes import Array
from kelpdist.intake.arrays.field import Field
from kelpdist.intake.arrays.recipe import ArrayRecipe
from kelpdist.intake.labels import LOOSE
from kelpdist.intake.options import CLASSIFICATION, RECONSTRUCTION, TASKS
from kelpdist.intake.pictures.recipe import PictureRecipe
from kelpdist.intake.protocols import Recipe
from kelpdist.intake.tables.recipe import TableRecipe
from kelpdist.intake.targets import Target

VERSION = 2
_NEW_IN_VERSION_2 = ("matching", "text_columns")
_RECIPES: dict[str, Any] = {each.kind: each for each in (TableRecipe, ArrayRecipe, PictureRecipe)}


@dataclass(frozen=True)
class Preparation:
    task: str
    targets: tuple[Target, ...]
    recipe: Recipe

    @staticmethod
    def of_pictures(shape: tuple[int, ...], classes: int) -> "Preparation":
        """For pictures that come ready, from 0 to 1. Without classes, they are reconstructed."""
        labels = tuple(map(str, range(classes)))
        targets = (Target("label", labels, matching=LOOSE),) if classes else ()
        task = CLASSIFICATION if classes else RECONSTRUCTION
        return Preparation(task, targets, PictureRecipe(tuple(shape)))

    @property
    def kind(self) -> str:
        return self.recipe.kind

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.recipe.input_shape

    @property
    def is_pictures(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def in_unit_range(self) -> bool:
        return self.recipe.in_unit_range

    @property
    def field(self) -> Field | None:
        """The target, if it is a whole array for each example."""
        return next((target for target in self.targets if isinstance(target, Field)), None)

    @property
    def outputs(self) -> int:
        if self.task == RECONSTRUCTION:
            return math.prod(self.input_shape)
        return sum(target.width for target in self.targets)

    def restore(self, y: Array) -> dict[str, Array]:
        """Label names or original units, from targets as they are in a batch."""
        if (field := self.field) is not None:
            return {field.name: field.restore(y).reshape(len(y), *field.shape)}
        columns = np.reshape(y, (len(y), len(self.targets))).T
        return {t.name: t.restore(column) for t, column in zip(self.targets, columns, strict=True)}

    def decode(self, outputs: Array) -> dict[str, Array]:
        """A column for each target, and behind a class's the probability of each label."""
        if self.task == RECONSTRUCTION:
            return {}
        if np.shape(outputs)[1:] != (self.outputs,):
            raise ShapeError(
                f"The targets need {self.outputs} outputs a row, but the model gives the shape "
                f"{np.shape(outputs)[1:]}. End it in Dense({self.outputs})."
            )
        if self.task != CLASSIFICATION:
            return self.restore(outputs)
        columns = {}
        ends = np.cumsum([target.width for target in self.targets])[:-1]
        parts = np.split(np.asarray(outputs, np.float64), ends, axis=1)
        for target, logits in zip(self.targets, parts, strict=True):
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            columns[target.name] = target.restore(logits.argmax(axis=1))
            for label, column in zip(target.labels, odds.T / odds.sum(axis=1), strict=True):
                columns[f"p({target.name}={label})"] = column
        return columns

    def to_json(self) -> str:
        stored = {"version": VERSION, "kind": self.kind} | asdict(self)
        return json.dumps(stored, allow_nan=False, separators=(",", ":"))

    @property
    def identity(self) -> str:
        """For fingerprints. It is written as version 1 was, so that earlier runs still resume."""

        def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: value for name, value in pairs if name not in _NEW_IN_VERSION_2}

        stored = {"version": 1, "kind": self.kind} | asdict(self, dict_factory=fields)
        return json.dumps(stored, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> "Preparation":
        try:
            stored = json.loads(text)
            if stored["version"] > VERSION:
                raise CheckpointError(
                    f"The model's preparation of data has version {stored['version']}, and this "
                    f"kelpdist reads up to {VERSION}. Upgrade kelpdist."
                )
            targets = map(_target_from, stored["targets"])
            recipe = _RECIPES[stored["kind"]].from_stored(stored["recipe"])
            return Preparation(TASKS[TASKS.index(stored["task"])], tuple(targets), recipe)
        except (KeyError, TypeError, ValueError) as error:
            raise CheckpointError(
                f"The model's preparation of data is damaged ({error!r}). Copy the model again."
            ) from None


def _target_from(stored: dict[str, Any]) -> Target:
    fields: Any = {key: tuple(x) if isinstance(x, list) else x for key, x in stored.items()}
    return (Field if "shape" in fields else Target)(**{"matching": LOOSE} | fields)
