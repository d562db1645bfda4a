"""HDF5, NetCDF and Zarr: files of named arrays, whose rows are read as they are needed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kelpdist.data.stored import LOCK, Rows, as_rows
from kelpdist.errors import DataError
from kelpdist.intake import formats

LIBRARIES = {formats.HDF5: "h5py", formats.NETCDF: "netCDF4", formats.ZARR: "zarr"}


class Container:
    """An array in a group has a name such as ``train/x``."""

    def __init__(self, path: Path, form: str) -> None:
        self.path, library = path, formats.optional(LIBRARIES[form], path, "arrays")
        try:
            with LOCK:
                if form == formats.ZARR:
                    root = library.open(str(path), mode="r")
                else:
                    opener = library.File if form == formats.HDF5 else library.Dataset
                    root = opener(path.resolve(), "r")
                is_array = hasattr(root, "shape")
                self.arrays = {path.stem: root} if is_array else dict(_arrays_in(root, ""))
                self.shapes = {name: tuple(x.shape or ()) for name, x in self.arrays.items()}
                # They label an axis, as times do, and are no inputs.
                self.coordinates = {n for n, x in self.arrays.items() if _is_coordinate(n, x)}
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            raise DataError(
                f"Cannot open {path} as {form} ({error}). If a program is still writing it, wait "
                "for that. Otherwise copy it again."
            ) from None

    def __getitem__(self, name: str) -> Rows:
        """Missing entries are NaN."""
        rows = as_rows(self.arrays[name], as_data_file=True)
        if rows.dtype.kind in "OT" and rows.ndim == 1:  # Labels of any length.
            texts = np.asarray(rows).tolist()
            return np.array([x.decode(errors="replace") if type(x) is bytes else x for x in texts])
        return rows


def _arrays_in(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    is_netcdf = hasattr(group, "variables")
    members = group.variables | group.groups if is_netcdf else {n: group.get(n) for n in group}
    for name, member in sorted(members.items()):
        if hasattr(member, "shape"):
            yield prefix + name, member
        elif hasattr(member, "keys") or is_netcdf:  # Not a named type, or a broken link.
            yield from _arrays_in(member, f"{prefix}{name}/")


def _is_coordinate(name: str, array: Any) -> bool:
    axes = (
        getattr(array, "dimensions", None)
        or getattr(getattr(array, "metadata", None), "dimension_names", None)
        or getattr(array, "attrs", {}).get("_ARRAY_DIMENSIONS", ())
    )
    return list(axes) == [name.rpartition("/")[2]] or bool(getattr(array, "is_scale", False))
