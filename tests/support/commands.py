"""Runs the kelpdist command within a test, and makes small data for it."""

import csv
import io
import json
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import kelpdist as kd
from kelpdist.cli import main

KINDS = ("ant", "bee", "fly")


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return rows_of(self.out)


def call(line, capsys, check=True):
    with kd.Graph().as_default():
        done = Done(main(shlex.split(line)), *capsys.readouterr())
    assert (done.status == 0) == check, done.err
    return done


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def metrics(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def weights(folder):
    stored = kd.checkpoint.archive.read(Path(folder, "model.safetensors"))
    return [stored.arrays[name].tobytes() for name in stored.details["weights"]]


def write_table(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return rows


def insects(count=150, seed=0, kinds=KINDS):
    """``kind`` follows from the length, and ``side`` and ``depth`` from the width."""
    rng = np.random.default_rng(seed)
    which, widths = rng.integers(len(kinds), size=count), rng.uniform(-1, 1, count).round(3)
    return [
        {
            "length": round(10 * at + rng.normal(), 3),
            "width": width,
            "kind": kinds[at],
            "side": "left" if width < 0 else "right",
            "depth": round(-5000 + 300 * width, 2),
        }
        for at, width in zip(which, widths, strict=True)
    ]


def write_stripes(folder, count=20):
    rng = np.random.default_rng(0)
    for name in ("across", "down"):
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            stripes = np.tile(np.arange(8) % 2 * 150, (8, 1)) + rng.integers(100, size=(8, 8))
            pixels = np.uint8(stripes if name == "down" else stripes.T)
            Image.fromarray(pixels).save(Path(folder, name, f"{number:02}.png"))
