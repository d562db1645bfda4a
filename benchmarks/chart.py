"""Draw the race's JSON file as an SVG chart: each contender's speed as a multiple of DDP's."""

import argparse
import json
import math
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

from benchmarks.report import FORMAT_VERSION, Data

# There is no background. All colours are of middling brightness, to show on light and dark pages.
_BARS = {
    "kelpdist": ("kelpdist", "#1f9d6b"),
    "kelpdist-bfloat16": ("kelpdist in bfloat16", "#6fbf9b"),
    "torch": ("PyTorch", "#d9823b"),
    "torch-bfloat16": ("PyTorch in bfloat16", "#c4607f"),
    "torch-compile": ("torch.compile", "#a98462"),
    "jax": ("JAX", "#5b8ddb"),
}
_INK = "#777f89"
_LINES = {"ddp": 'stroke-dasharray="3 3"', "floor": 'stroke-width="1.5"'}
_MARGIN, _PANEL, _PITCH, _BAR, _COLUMNS = 8, 220, 29, 23, 4
_TOP, _TALLEST, _ROW = 46, 140, 200  # A row of panels has its labels below its tallest bar.


def speeds_of(race: Data) -> dict[str, dict[str, float]]:
    """By workload and contender, for the workloads that DDP ran."""
    return {
        workload: {
            name: each["speed"]["ddp"]["median"] for name, each in result["contenders"].items()
        }
        for workload, result in race["workloads"].items()
        if "ddp" in result["baselines"]
    }


def draw(race: Data) -> str:
    speeds = speeds_of(race)
    width = 2 * _MARGIN + _COLUMNS * _PANEL
    height = _TOP + math.ceil(len(speeds) / _COLUMNS) * _ROW + _MARGIN
    title = "Training speed as a multiple of PyTorch DDP's"
    caption = (
        f"{title}; each workload has its own scale. {race['processor']}, {race['cores']} cores; "
        f"kelpdist and DDP on {race['settings']['ranks']} ranks."
    )
    parts = [
        f"<title>{title}</title>",
        *_legend({name for each in speeds.values() for name in each}),
    ]
    for at, (workload, by_name) in enumerate(speeds.items()):
        row, column = divmod(at, _COLUMNS)
        parts += _panel(_MARGIN + column * _PANEL, _TOP + row * _ROW + _TALLEST, workload, by_name)
    parts.append(_text(_MARGIN, height - _MARGIN, caption, 'font-size="11"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" fill="{_INK}" font-size="12" '
        'font-family="Helvetica, Arial, sans-serif">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def _legend(raced: Collection[str]) -> Iterator[str]:
    x: float = _MARGIN
    for label, colour in (look for name, look in _BARS.items() if name in raced):
        yield _bar(x, 9, 12, 12, colour)
        yield _text(x + 17, 19, label)
        x += 40 + 6 * len(label)
    for name, label in ("ddp", "DDP"), ("floor", "the floor, in float32"):
        yield _line(x, 15, 21, _LINES[name])
        yield _text(x + 26, 19, label)
        x += 54 + 6 * len(label)


def _panel(left: float, base: float, workload: str, speeds: Mapping[str, float]) -> Iterator[str]:
    highest = max(speed for name, speed in speeds.items() if name in _BARS or name in _LINES)
    bars = {name: colour for name, (_, colour) in _BARS.items() if name in speeds}
    unit, span = _TALLEST / highest, len(_BARS) * _PITCH
    first = left + (span - len(bars) * _PITCH) / 2
    for at, (name, colour) in enumerate(bars.items()):
        middle, height = first + (at + 0.5) * _PITCH, speeds[name] * unit
        yield _bar(middle - _BAR / 2, base - height, _BAR, height, colour)
        stress = f' font-weight="bold" fill="{colour}"' * (name == "kelpdist")
        style = f'text-anchor="middle" font-size="11"{stress}'
        yield _text(middle, base + 14, _figure(speeds[name]), style)
    for name, style in _LINES.items():
        if name in speeds:
            y = base - speeds[name] * unit
            yield _line(left, y, span, style)
            if name == "floor":
                yield _text(left + span + 4, y + 4, _figure(speeds[name]), 'font-size="11"')
    yield _text(left + span / 2, base + 34, workload, 'text-anchor="middle" font-weight="bold"')


def _figure(speed: float) -> str:
    return f"{speed:.1f}" if speed >= 9.995 else f"{speed:.2f}"


def _bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width}" height="{height:.1f}" fill="{colour}"/>'


def _line(x: float, y: float, length: float, style: str) -> str:
    return f'<path d="M{x:.1f} {y:.1f}h{length}" stroke="{_INK}" {style}/>'


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}'.rstrip() + f">{escape(words, False)}</text>"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("race", type=Path, help="what `benchmarks.race --json` wrote")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    given = parser.parse_args(arguments)
    try:
        race = json.loads(given.race.read_bytes())
        if race["format"] != FORMAT_VERSION or not speeds_of(race):
            raise ValueError
        given.chart.write_text(draw(race), encoding="utf-8")
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}")
    except (ValueError, KeyError, TypeError):
        parser.error(f"{given.race} is not the result of a race in which ddp took part")
    return 0


if __name__ == "__main__":
    sys.exit(main())
