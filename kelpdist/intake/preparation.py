"""All that was learned from the training rows about how to read data."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.intake.options import CLASSIFICATION, RECONSTRUCTION
from kelpdist.intake.targets import Target


@dataclass(frozen=True)
class Preparation:
    task: str
    kind: str
    input_shape: tuple[int, ...]
    targets: tuple[Target, ...]
    columns: Any
    in_unit_range: bool = False

    @property
    def is_pictures(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def outputs(self) -> int:
        if self.task == RECONSTRUCTION:
            return math.prod(self.input_shape)
        return sum(target.width for target in self.targets)

    def restore(self, y: Array) -> dict[str, Array]:
        columns = zip(self.targets, np.reshape(y, (len(y), -1)).T, strict=True)
        return {
            t.name: np.array([*t.labels, ""], object)[c] if t.labels else c * t.scale + t.mean
            for t, c in columns
        }

    def decode(self, outputs: Array) -> dict[str, Array]:
        if self.task != CLASSIFICATION:
            return self.restore(outputs) if self.targets else {}
        columns, start = {}, 0
        for target in self.targets:
            logits = outputs[:, start : start + target.width]
            start += target.width
            odds = np.exp(logits - logits.max(1, keepdims=True))
            columns[target.name] = np.array(target.labels, object)[logits.argmax(1)]
            for label, column in zip(target.labels, odds.T / odds.sum(1), strict=True):
                columns[f"p({target.name}={label})"] = column
        return columns

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Preparation":
        stored = json.loads(text)
        targets = tuple(Target(**t | {"labels": tuple(t["labels"])}) for t in stored["targets"])
        shape = tuple(stored["input_shape"])
        return Preparation(**stored | {"targets": targets, "input_shape": shape})
