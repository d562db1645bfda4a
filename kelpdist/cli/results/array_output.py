"""Predicted fields as one array in a file, which rank 0 writes a batch at a time."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kelpdist import comm, files
from kelpdist.data.stored import LOCK
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.shapes import Dims
from kelpdist.intake import formats
from kelpdist.intake.arrays.containers import Container

_VALUES_IN_A_CHUNK = 2**18


class Output(NamedTuple):
    name: str
    shape: Dims
    # The data, and the name of its inputs. NetCDF takes its axes from there.
    data: Path
    inputs: str


Store = Callable[[slice, Array], object]


@contextmanager
def _npy(path: Path, output: Output) -> Iterator[Store]:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": output.shape}
        np.lib.format.write_array_header_1_0(file, header)
        yield lambda rows, values: file.write(values.astype("<f4").data)


@contextmanager
def _hdf5(path: Path, output: Output) -> Iterator[Store]:
    import h5py

    with h5py.File(path, "w") as file:
        yield file.create_dataset(output.name, output.shape, "float32").__setitem__


@contextmanager
def _zarr(path: Path, output: Output) -> Iterator[Store]:
    import zarr

    count, *field = output.shape
    chunks = max(1, min(count, _VALUES_IN_A_CHUNK // math.prod(field))), *field
    group = zarr.open_group(str(path), mode="w")
    yield group.empty(name=output.name, shape=output.shape, chunks=chunks, dtype="f4").__setitem__


@contextmanager
def _netcdf(path: Path, output: Output) -> Iterator[Store]:
    import netCDF4

    is_netcdf = formats.format_of(output.data) == formats.NETCDF
    known = Container(output.data, formats.NETCDF).arrays if is_netcdf else {}
    axes = [f"axis_{at}" for at in range(len(output.shape))]
    for like in (known[name] for name in (output.inputs, output.name) if name in known):
        for at, axis in enumerate(like.dimensions):
            if like.shape[: at + 1] == output.shape[: at + 1]:
                axes[at] = axis
    with netCDF4.Dataset(path, "w") as file:
        for axis, size in dict(zip(axes, output.shape, strict=True)).items():
            file.createDimension(axis, size)
            if axis in known and known[axis].dimensions == (axis,):
                _copy_coordinate(known[axis], file)
        yield file.createVariable(output.name, "f4", axes).__setitem__


def _copy_coordinate(source: Any, file: Any) -> None:
    attributes = {name: value for name, value in source.__dict__.items() if name != "bounds"}
    fill = attributes.pop("_FillValue", None)
    copy = file.createVariable(source.name, source.dtype, source.dimensions, fill_value=fill)
    copy.setncatts(attributes)
    copy[:] = source[:]


_WRITERS: dict[str, tuple[str, Callable[[Path, Output], AbstractContextManager[Store]]]] = {
    ".npy": ("numpy", _npy),
    ".h5": ("h5py", _hdf5),
    ".hdf5": ("h5py", _hdf5),
    ".nc": ("netCDF4", _netcdf),
    ".zarr": ("zarr", _zarr),
}


def write(batches: Iterable[Array], output: Output, out: Path | None) -> None:
    """Every rank must call this, as making the batches takes them all."""
    if out is None or out.suffix.lower() not in _WRITERS:
        raise ArgumentError(
            "This model predicts whole fields, which are written as an array. Pass --out with a "
            f"name that ends in one of {', '.join(_WRITERS)}."
        )
    library, writer = _WRITERS[out.suffix.lower()]
    formats.optional(library, out, "arrays")
    if comm.rank() != 0:
        for _ in batches:
            pass
        return
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        replacing = _new_folder if writer is _zarr else files.replacing
        with replacing(out.resolve()) as temporary, writer(temporary, output) as store:
            start = 0
            for values in batches:
                with LOCK:  # A thread may be reading the next batch.
                    store(slice(start, start + len(values)), values.reshape(-1, *output.shape[1:]))
                start += len(values)
    except OSError as error:
        raise ArgumentError(
            f"Cannot write {out}: {error.strerror or error}. It is as it was. Free some space, or "
            "name another file with --out."
        ) from None


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as beside:
        yield (temporary := Path(beside) / path.name)
        temporary.rename(path)
