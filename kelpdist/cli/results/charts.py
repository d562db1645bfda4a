"""Charts of a run. Importing this needs matplotlib, which is an extra."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kelpdist import files
from kelpdist.cli.results.scores import Classes, Numbers, Reconstructions, Score
from kelpdist.data.datasets import spread_over

_MOST_PANELS, _MOST_CLASSES, _MOST_POINTS, _LONGEST_LABEL = 6, 40, 5000, 20
# Labels are the user's text, in which a dollar sign is no mathematics.
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def _panels(path: Path, count: int, width: float, height: float) -> Iterator[list[Any]]:
    columns, rows = min(count, 3), math.ceil(count / 3)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as of a letter that the font lacks.
        figure = Figure((columns * width, rows * height), layout="constrained")
        yield [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
        with files.replacing(path) as temporary:
            figure.savefig(temporary, dpi=100)


def save_curves(path: Path, lines: Sequence[Mapping[str, Any]], kept_epoch: int | None) -> None:
    """From the lines of ``metrics.jsonl``."""
    names = [name for name in ("loss", "accuracy", "mae", "mse") if name in lines[0]]
    epochs = [line["epoch"] for line in lines]
    with _panels(path, len(names), 4.4, 3.2) as panels:
        for axes, name in zip(panels, names, strict=True):
            for key, label in (name, "training"), (f"val_{name}", "validation"):
                if key in lines[0]:
                    values = np.array([line.get(key) for line in lines], float)
                    axes.plot(epochs, values, marker="." if len(lines) < 30 else "", label=label)
            if kept_epoch is not None:
                axes.axvline(kept_epoch, color="gray", linestyle=":", label="the epoch kept")
            low, high = axes.dataLim.intervaly
            if name == "loss" and high > 20 * low > 0:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")  # The usual labels are mathematics.
                axes.yaxis.set_minor_formatter("")
            axes.set(xlabel="epoch", ylabel=name)
            axes.xaxis.set_major_locator(
                MaxNLocator(6, steps=[1, 2, 5], integer=True, min_n_ticks=1)
            )
        panels[0].legend(frameon=False)


def save_scores(folder: Path, scores: Sequence[Score]) -> None:
    scores, side = scores[:_MOST_PANELS], 4.2
    if isinstance(first := scores[0], Classes):
        side = max(side, 1.5 + 0.22 * min(len(first.labels), _MOST_CLASSES))
    name = {Classes: "confusion", Numbers: "predicted", Reconstructions: "errors"}[type(first)]
    with _panels(folder / f"{name}.png", len(scores), side, side) as panels:
        for axes, score in zip(panels, scores, strict=True):
            if isinstance(score, Classes):
                _confusion(axes, score)
            elif isinstance(score, Numbers):
                _predicted(axes, score)
            else:
                axes.hist(score.errors[np.isfinite(score.errors)], 40)
                axes.set(xlabel="reconstruction error", ylabel="rows")


def _confusion(axes: Any, score: Classes) -> None:
    everyone = np.bincount(score.actual, minlength=len(score.labels))
    shown = np.sort(np.argsort(-everyone, kind="stable")[:_MOST_CLASSES])
    counts = np.array(
        [np.bincount(score.predicted[score.actual == c], None, len(everyone))[shown] for c in shown]
    )
    shares = counts / np.maximum(everyone[shown], 1)[:, None]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    size = 11 if len(shown) <= 6 else 7
    for row, column in zip(*np.nonzero(counts), strict=True):
        color = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", c=color, size=size)
    labels = [_short(score.labels[each]) for each in shown]
    slanted = {"rotation": 40, "ha": "right"} if sum(map(len, labels)) > 40 else {}
    axes.set_xticks(range(len(shown)), labels, **slanted)
    axes.set_yticks(range(len(shown)), labels)
    part = f" (the {len(shown)} commonest classes)" * (len(shown) < len(everyone))
    title = f"{_short(score.target)}: {score.figures()['accuracy']:.1%} right{part}"
    axes.set(xlabel="predicted", ylabel="actual", title=title)


def _predicted(axes: Any, score: Numbers) -> None:
    rows = spread_over(len(score.actual), _MOST_POINTS)
    axes.scatter(score.actual[rows], score.predicted[rows], s=10, alpha=0.4, linewidths=0)
    axes.axline((score.actual[0],) * 2, slope=1, color="gray", linewidth=1)
    title = f"{_short(score.target)}: RMSE {score.figures()['rmse']:.3g}"
    axes.set(xlabel="actual", ylabel="predicted", title=title)


def _short(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
