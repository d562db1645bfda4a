"""Tells a file's format by its content, since names are often wrong."""

import bz2
import gzip
import importlib
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from kelpdist import checks
from kelpdist.errors import DataError

TEXT, WORKBOOK, PARQUET = TABLES = ("text", "workbook", "Parquet")
NPY, NPZ, IDX, HDF5, NETCDF, ZARR = ARRAYS = ("NPY", "NPZ", "IDX", "HDF5", "NetCDF", "Zarr")
PICTURES = "pictures"
PICTURE_ENDINGS = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"} | {
    ".pgm",
    ".ppm",
    ".pbm",
}
_PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}
_READ = (
    "kelpdist reads CSV, TSV, xlsx, Parquet, NPY, NPZ, IDX, HDF5, NetCDF and Zarr files, and "
    "folders of pictures."
)
_FOREIGN = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which can run code",
    (b"%PDF",): "a PDF file",
    (b"SQLite format",): "a database",
    (b"ARROW1",): "an Arrow file",
    (b'{"', b"[{", b"{\n", b"[\n", b"{\r", b"[\r"): "JSON",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "a web page or XML",
    (b"version https://git-lfs",): "a Git LFS pointer, without its data",
}
_ARFF = re.compile(r"(?:[ \t]*(?:%.*)?\n)*[ \t]*@relation\s", re.IGNORECASE)
# Clock times, as in "5 12:30", look much like its pairs of an index and a value.
_LIBSVM = re.compile(
    r"(?!\S+(?: +\d\d?:\d\d)+\s*$)[-+\d.,eE]+(?:\s+(?:qid|\d+):[-+\d.eE]+)+\s*(?:#.*)?"
)


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            start = file.read(8)
            file.seek(0)
            packer = next((p for magic, p in _PACKERS.items() if start.startswith(magic)), None)
            yield file if packer is None else packer.open(file)
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None


def format_of(path: Path) -> str:
    if any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray")):
        return ZARR
    if path.is_dir() or (path.suffix.lower() in PICTURE_ENDINGS and path.is_file()):
        return PICTURES
    if not path.exists():
        beside = [each.name for each in path.parent.glob("*")]
        raise DataError(f"There is no file or folder {path}.{checks.suggestion(path.name, beside)}")
    if not path.is_file():
        raise DataError(
            f"{path} is a pipe or a device, which can be read only once. Save it first."
        )
    with unpacked(path) as file:
        start, is_packed = file.read(32), not hasattr(file, "raw")
    if start[:2] == b"\0\0" and start[2:3] in b"\x08\x09\x0b\x0c\x0d\x0e":
        return IDX
    for starts, what in _FOREIGN.items():
        if start.startswith(starts):
            raise DataError(f"{path} is {what}. {_READ}")
    binary = {b"\x93NUMPY": NPY, b"PAR1": PARQUET, b"\xd0\xcf\x11\xe0": WORKBOOK, b"PK\3\4": NPZ}
    # A NetCDF-4 file is an HDF5 file too.
    binary[b"\x89HDF"] = NETCDF if path.suffix.lower() in (".nc", ".nc4", ".cdf") else HDF5
    binary |= dict.fromkeys([b"CDF\1", b"CDF\2", b"CDF\5"], NETCDF)
    found = next((name for magic, name in binary.items() if start.startswith(magic)), TEXT)
    if found != TEXT and is_packed:
        raise DataError(f"{path} is packed, and only text and IDX files are read so. Unpack it.")
    return _format_of_zip(path) if found == NPZ else found


def refuse_other_texts(path: Path, start: str) -> None:
    """These would pass for a table, and then fail for some other reason."""
    lines = [line for line in start.splitlines() if line and not line.startswith("#")][:10]
    if _ARFF.match(start):
        name, reader = "an ARFF file", "scipy.io.arff.loadarff"
    elif 2 * sum(bool(_LIBSVM.fullmatch(line)) for line in lines) > len(lines):
        name, reader = "a LIBSVM file", "sklearn.datasets.load_svmlight_file"
    else:
        return
    raise DataError(f"{path} is {name}. Load it with {reader}, and save it as CSV. {_READ}")


def _format_of_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise DataError(f"{path} is damaged or cut short. Copy it again.") from None
    if all(name.endswith(".npy") for name in names):
        return NPZ
    if any(name.startswith("xl/") or name == "content.xml" for name in names):
        return WORKBOOK
    raise DataError(f"{path} is a zip archive. Unpack it, and name the file or folder inside.")


def optional(module: str, path: Path, extra: str = "tables") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError(
            f"{path} needs {module.partition('.')[0]}. Install it with: pip install "
            f'"kelpdist[{extra}]"'
        ) from None
