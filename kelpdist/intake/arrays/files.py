"""Opens files of arrays, and finds the targets that go with them."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np

from kelpdist.data.idx import read_idx
from kelpdist.data.stored import LazyRows, Rows
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import formats, limits
from kelpdist.intake.arrays.containers import LIBRARIES, Container
from kelpdist.intake.cells import Column, FactorizedTexts
from kelpdist.intake.wording import quoted


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        if "object" in str(error).lower():
            raise DataError(
                f"{path} holds Python objects, which are pickles and can run code. Save numbers, "
                "or labels as array.astype(str)."
            ) from None
        raise DataError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


def read_array(path: Path) -> Array:
    """An NPY file is mapped, so the ranks of a machine share one copy of it."""
    form = formats.format_of(path)
    if form == formats.IDX:
        return read_idx(path)
    if form != formats.NPY:
        raise DataError(f"{path} is no NPY or IDX file. Save the array with numpy.save.")
    with _reading(path):
        return np.load(path, mmap_mode="r", allow_pickle=False).view(np.ndarray)


class Npz:
    """An NPZ file, of which only the arrays that are asked for are unpacked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.coordinates: set[str] = set()
        npy = np.lib.format
        with _reading(path), zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as file:
                    is_first = npy.read_magic(file) == (1, 0)
                    header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                    self.shapes[name.removesuffix(".npy")] = header(file)[0]

    def __getitem__(self, name: str) -> Array:
        with _reading(self.path), np.load(self.path, allow_pickle=False) as archive:
            return archive[name]


Archive: TypeAlias = Npz | Container


def open_archive(path: Path) -> Archive | None:
    """``None`` for a file of one array."""
    if (form := formats.format_of(path)) in LIBRARIES:
        return Container(path, form)
    return Npz(path) if form == formats.NPZ else None


def listing(archive: Archive) -> str:
    return ", ".join(f"{quoted(n)} {shape}" for n, shape in archive.shapes.items()) or "no array"


def as_examples(array: Rows, path: Path) -> Rows:
    if array.dtype.kind not in "biuf":
        raise DataError(
            f"{path} holds values of the type {array.dtype}, where numbers are needed. Save "
            "records and texts as a CSV or Parquet table."
        )
    if not array.ndim or not array.size:
        raise DataError(f"{path} has the shape {array.shape}, and so no rows of data.")
    if (size := array.size // len(array)) > (most := 4 * limits.INPUT_PIXELS):
        raise DataError(
            f"{path} has {size:,} values an example, and the limit is {most:,}. Make the "
            "examples smaller; the first axis must count them."
        )
    return np.asarray(array)[:, None] if array.ndim == 1 else array


def column_at(array: Rows, at: int, path: Path) -> Column:
    if isinstance(array, LazyRows):
        step = max(1, 2**24 * len(array) // array.nbytes)
        cells = np.concatenate([array[n : n + step, at].copy() for n in range(0, len(array), step)])
    else:
        cells = array[:, at]
    return column_of(cells, f"column {at + 1}", path)


def target_columns(array: Rows, name: str, path: Path, length: int) -> list[Column]:
    """One column, also from one-hot rows; or several, named ``y[0]``, ``y[1]`` and so on."""
    if array.shape[:1] != (length,) or array.ndim > 2 or array.dtype.kind not in "biufUS":
        raise DataError(
            f"{path}: the target {quoted(name)} has the shape {array.shape} and the type "
            f"{array.dtype}. It needs a label or a row of numbers for each of {length:,} examples."
        )
    table = np.asarray(array).reshape(length, -1)
    is_binary = table.shape[1] > 1 and table.dtype.kind in "biuf" and np.isin(table, (0, 1)).all()
    if is_binary and (table.sum(axis=1) == 1).all():
        table = table.argmax(axis=1)[:, None]
    names = [name] if table.shape[1] == 1 else [f"{name}[{at}]" for at in range(table.shape[1])]
    return [column_of(cells, each, path) for each, cells in zip(names, table.T, strict=True)]


def column_of(cells: Array, name: str, path: Path) -> Column:
    native = cells.astype(cells.dtype.newbyteorder("="))
    held = native if cells.dtype.kind in "iuf" else FactorizedTexts.of(native)
    return Column(name, held, lambda row: f"{path}, row {row + 1}")


def partner_of(path: Path, trained_on: str, its_partner: str) -> Path | None:
    """As ``y_train.npy`` is to ``x_train.npy``, so ``y_test.npy`` is to ``x_test.npy``."""
    old, partner, new = (re.split(r"([\W_]+)", n) for n in (trained_on, its_partner, path.name))
    names = []
    if len(old) == len(partner):
        changes = {a: b for a, b in zip(old, partner, strict=True) if a != b}
        names.append("".join(changes.get(word, word) for word in new))
    if (stem := trained_on.partition(".")[0]) and stem in its_partner:
        names.append(its_partner.replace(stem, path.name.partition(".")[0], 1))
    beside = (path.with_name(name) for name in names if name != path.name)
    return next((each for each in beside if each.is_file()), None)
