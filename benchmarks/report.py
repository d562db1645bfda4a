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
from benchmarks.heat import CHECKED_STEPS, Record, loss_difference
from benchmarks.team import Settings
from benchmarks.workloads import Workload

FORMAT_VERSION = 1
Data = dict[str, Any]


def new_report(settings: Settings) -> Data:
    return {
        "format": FORMAT_VERSION,
        "processor": _processor(),
        "cores": allowed_cores(),
        "settings": asdict(settings),
        "workloads": {},
    }


def summarize(workload: Workload, records: dict[str, Record]) -> Data:
    peers = [name for name, record in records.items() if record.role == "peer"]
    # One peer for all rounds: the least of several noisy times would flatter them.
    fastest = min(peers, key=lambda name: np.median(records[name].step_seconds), default=None)
    wanted = ["jax", "torch"] if workload.one_process else ["ddp"]
    baselines = {name: name for name in wanted if name in records}
    if fastest is not None:
        baselines["fastest peer"] = fastest
    losses = [record.losses for record in records.values() if record.losses]
    versions = {"python": platform.python_version(), "numpy": metadata.version("numpy")}
    contenders = {}
    for name, record in records.items():
        versions |= record.versions
        contenders[name] = {
            "processes": record.processes,
            "threads": record.threads,
            "losses": record.losses,
            "step_seconds_by_round": record.step_seconds,
            "step_seconds": _quartiles(record.step_seconds),
            "speed": {
                title: _quartiles(np.divide(records[other].step_seconds, record.step_seconds))
                for title, other in baselines.items()
            },
        }
    return {
        "batch_size": workload.batch_size,
        "versions": versions,
        "loss_difference": loss_difference(losses) if len(losses) > 1 else None,
        "baselines": baselines,
        "contenders": contenders,
    }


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
    rows = [["contender", "processes × threads", "step, ms", *titles], ["---"] * (3 + len(titles))]
    for contender, entry in result["contenders"].items():
        shape = f"{entry['processes']} × {entry['threads']}"
        speeds = [_cell(speed, 1, ".2f") for speed in entry["speed"].values()]
        rows.append([contender, shape, _cell(entry["step_seconds"], 1000, ".4g"), *speeds])
    difference = result["loss_difference"]
    check = (
        "There were no two losses to compare."
        if difference is None
        else f"The losses of {CHECKED_STEPS} steps agree to {difference:.1e} of their size."
    )
    versions = ", ".join(f"{package} {version}" for package, version in result["versions"].items())
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"## {name}, batch {result['batch_size']}\n\n{lines}\n\n{check} With {versions}.\n"


def _quartiles(values: Sequence[float] | np.ndarray) -> dict[str, float]:
    low, median, high = np.percentile(values, [25, 50, 75]).tolist()
    return {"median": median, "low": low, "high": high}


def _cell(quartiles: dict[str, float], unit: float, style: str) -> str:
    median, low, high = (format(quartiles[key] * unit, style) for key in ("median", "low", "high"))
    return f"{median} ({low}–{high})"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)", info.read_text() if info.exists() else "", re.M)
    return found[1] if found else platform.processor() or platform.machine()
