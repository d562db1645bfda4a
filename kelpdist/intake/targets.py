"""What a model is to predict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    labels: tuple[str, ...] = ()
    mean: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        return len(self.labels) or 1
