"""From step times to ratios, as plain data for JSON and as Markdown."""

import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import allowed_cores
from benchmarks.heat import CHECKED_STEPS, Record, loss_difference, losses_of
from benchmarks.team import Settings
from benchmarks.workloads import Workload

FORMAT_VERSION = 1
Data = dict[str, Any]

# The overview's columns: whose speed, as a multiple of whose.
HEADLINES = {
    "× DDP": ("kelpdist", "ddp"),
    "× the fastest peer": ("kelpdist", "fastest peer"),
    "× the fastest float32 peer": ("kelpdist", "fastest float32 peer"),
    "the floor × DDP": ("floor", "ddp"),
    "× one thread": ("kelpdist", "kelpdist-thread"),
    "× one process": ("kelpdist", "kelpdist-local"),
    "bfloat16 × float32": ("kelpdist-bfloat16", "kelpdist"),
    "the floor × its one thread": ("floor", "floor-thread"),
    "kd.torch × DDP": ("kelpdist-torch", "ddp"),
    "kd.torch × kelpdist": ("kelpdist-torch", "kelpdist"),
    "one process × PyTorch": ("kelpdist-local", "torch"),
    "twice the ranks × kelpdist": ("kelpdist-crowded", "kelpdist"),
    "twice the ranks × one process": ("kelpdist-crowded", "kelpdist-local"),
}


def new_report(settings: Settings) -> Data:
    return {
        "format": FORMAT_VERSION,
        "processor": processor(),
        "cores": allowed_cores(),
        "settings": asdict(settings),
        "workloads": {},
    }


def summarize(workload: Workload, records: dict[str, Record]) -> Data:
    peers = [name for name, record in records.items() if record.role == "peer"]
    # One peer for all rounds: the least of several noisy times would flatter them.
    peers.sort(key=lambda name: float(np.median(records[name].step_seconds)))
    wanted = ["jax", "torch"] if workload.one_process else ["ddp"]
    baselines = {name: name for name in wanted if name in records}
    float32, bfloat16 = losses_of(records)
    if peers:
        baselines["fastest peer"] = peers[0]
    if (exact := [name for name in peers if not records[name].bfloat16]) and exact[0] != peers[0]:
        baselines["fastest float32 peer"] = exact[0]
    versions = {"python": platform.python_version(), "numpy": metadata.version("numpy")}
    contenders = {}
    for name, record in records.items():
        versions |= record.versions
        contenders[name] = {
            "processes": record.processes,
            "threads": record.threads,
            "losses": record.losses,
            "step_seconds_by_round": record.step_seconds,
            "step_seconds": quartiles(record.step_seconds),
            "speed": {title: _speed(record, records[other]) for title, other in baselines.items()},
        }
    return {
        "batch_size": workload.batch_size,
        "versions": versions,
        "loss_difference": loss_difference(float32) if len(float32) > 1 else None,
        "bfloat16_loss_difference": (
            loss_difference(float32 | bfloat16) if float32 and bfloat16 else None
        ),
        "baselines": baselines,
        "headlines": _headlines(workload, records, baselines),
        "contenders": contenders,
    }


def _headlines(workload: Workload, records: dict[str, Record], baselines: dict[str, str]) -> Data:
    known = records | {title: records[name] for title, name in baselines.items()}
    found = {}
    for title, (who, other) in HEADLINES.items():
        if workload.one_process and (who, other) == ("kelpdist", "fastest peer"):
            who = "kelpdist-local"
        if who in known and other in known:
            found[title] = _speed(known[who], known[other])
    return found


def _speed(record: Record, other: Record) -> dict[str, float]:
    return quartiles(np.divide(other.step_seconds, record.step_seconds))


def heading(report: Data) -> str:
    settings = report["settings"]
    link = f", as two hosts {settings['link']:g} Mbit/s apart" if settings.get("link") else ""
    return (
        f"{report['processor']}, {report['cores']} cores{link}. Widths × {settings['scale']:g}; "
        f"{settings['rounds']} rounds of {settings['burst']:g} s. Each figure is the median over "
        "the rounds, with the quartiles in brackets; above 1 × is faster.\n"
    )


def table(name: str, result: Data) -> str:
    titles = [f"× {t}" if t == who else f"× {t} ({who})" for t, who in result["baselines"].items()]
    rows = [["contender", "processes × threads", "step, ms", *titles]]
    for contender, entry in result["contenders"].items():
        shape = f"{entry['processes']} × {entry['threads']}"
        speeds = [cell(speed, 1, ".2f") for speed in entry["speed"].values()]
        rows.append([contender, shape, cell(entry["step_seconds"], 1000, ".4g"), *speeds])
    versions = ", ".join(f"{package} {version}" for package, version in result["versions"].items())
    title = f"## {name}, batch {result['batch_size']}"
    return f"{title}\n\n{markdown(rows)}\n\n{_agreement(result)} With {versions}.\n"


def _agreement(result: Data) -> str:
    figures = [
        f"to {result[key]:.1e} of their size{which}"
        for key, which in (("loss_difference", ""), ("bfloat16_loss_difference", " in bfloat16"))
        if result[key] is not None
    ]
    if not figures:
        return "No losses were compared, as fewer than two of these contenders train."
    return f"The losses of {CHECKED_STEPS} steps agree {', and '.join(figures)}."


def overview(report: Data) -> str:
    """A row for each workload. It is empty if no two of the ``HEADLINES``' contenders ran."""
    results = {name: each for name, each in report["workloads"].items() if each["headlines"]}
    if not results:
        return ""
    titles = [t for t in HEADLINES if any(t in each["headlines"] for each in results.values())]
    rows = [["workload", *titles]]
    for name, result in results.items():
        cells = {title: f"{speed['median']:.2f}" for title, speed in result["headlines"].items()}
        if "× the fastest peer" in cells:
            cells["× the fastest peer"] += f" ({result['baselines']['fastest peer']})"
        rows.append([name, *(cells.get(title, "") for title in titles)])
    ranks = report["settings"]["ranks"]
    key = "".join(f"- {title}: {' against '.join(HEADLINES[title])}\n" for title in titles)
    return (
        f"## Overview\n\n{markdown(rows)}\n\nMedians of the ratios within a round. Where a column "
        f"names no one, it is kelpdist's speed on {ranks} ranks; on `tiny`, in one process.\n"
        f"\n{key}"
    )


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the table's head."""
    ruled = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in ruled)


def quartiles(values: Sequence[float] | np.ndarray) -> dict[str, float]:
    low, median, high = np.percentile(values, [25, 50, 75]).tolist()
    return {"median": median, "low": low, "high": high}


def cell(figure: dict[str, float], unit: float, style: str) -> str:
    median, low, high = (format(figure[key] * unit, style) for key in ("median", "low", "high"))
    return f"{median} ({low}–{high})"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)", info.read_text() if info.exists() else "", re.M)
    return found[1] if found else platform.processor() or platform.machine()
