"""A small table with every kind of column, and helpers to save and read it."""

import csv
import datetime
import io

import numpy as np

from kelpdist import intake

HEADER = ["length", "mass", "laid", "island", "Art"]
ROWS = [
    [
        None if row == 4 else round(30.1 + 1.7 * (row * 5 % 13), 1),
        2750 + 125 * (row * 7 % 24),
        datetime.date(2021, 1, 2) + datetime.timedelta(41 * row),
        None if row == 7 else ["Åland", "Dream, North", "Biscoe"][row % 3],
        ["Adélie", "Gentoo"][row % 2],
    ]
    for row in range(24)
]


def text(rows=ROWS, header=HEADER, **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(
        [header, *rows] if header else rows
    )
    return file.getvalue()


def changed(rows=ROWS, **changes):
    """The rows, with a function applied to the filled cells of some columns."""
    functions = [changes.get(name, lambda cell: cell) for name in HEADER]
    return [[c if c is None else f(c) for f, c in zip(functions, row, strict=True)] for row in rows]


def with_cell(row, name, value, rows=ROWS):
    rows = [list(each) for each in rows]
    rows[row][HEADER.index(name)] = value
    return rows


def save(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def save_columns(folder, name="table.csv", **columns):
    return save(folder, text(list(zip(*columns.values(), strict=True)), list(columns)), name)


def read(folder, content, targets=("Art",), **options):
    return intake.read_training(save(folder, content), targets=targets, **options)


def everything(examples):
    return examples.inputs(np.arange(len(examples)))


def line_on(data, name):
    (line,) = (line for line in data.report if line.startswith(f"  {name}: "))
    return line.removeprefix(f"  {name}: ")
