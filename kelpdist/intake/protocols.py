"""What tables, arrays and pictures each provide."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from kelpdist.graph.dtypes import Array
from kelpdist.intake.cells import Column


class Inputs(Protocol):
    """A file's rows, as a model takes them."""

    is_slow: bool  # Whether it pays to read the next batch during a step.

    @property
    def fingerprint(self) -> str: ...

    def read(self, rows: Array) -> Array:
        """A new float32 array, which depends on nothing but the rows."""


class Contents(NamedTuple):
    length: int
    inputs: Inputs
    targets: Sequence[Column]  # All of them, or none.
    names: list[str] | None = None


class Recipe(Protocol):
    """The input transform: a dataclass of plain values, fitted on the training rows.

    Saved models and ONNX files hold its fields under the key "recipe".
    """

    kind: ClassVar[str]

    @property
    def input_shape(self) -> tuple[int, ...]: ...

    @property
    def in_unit_range(self) -> bool: ...

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Recipe": ...

    def open(self, path: Path, targets: Sequence[str], notices: list[str]) -> Contents:
        """Read another file as the training data was read."""


class RawData(Protocol):
    """Training data, opened but not yet prepared."""

    length: int
    targets: list[Column]
    report: list[str]

    def fit(self, rows: Array) -> tuple[Recipe, Contents]:
        """Learn from these rows how to prepare all, and add to the report what was decided."""
