"""HDF5, NetCDF and Zarr files, written and opened by their own libraries."""

from contextlib import nullcontext

import pytest

LIBRARIES = {".h5": "h5py", ".nc": "netCDF4", ".zarr": "zarr"}


def opened(path, mode="r"):
    library = pytest.importorskip(LIBRARIES[path.suffix])
    if path.suffix == ".zarr":
        return nullcontext(library.open_group(str(path), mode=mode))
    return (library.File if path.suffix == ".h5" else library.Dataset)(path, mode)


def write(path, attributes=None, **arrays):
    with opened(path, "w") as file:
        for name, array in arrays.items():
            own = (attributes or {}).get(name, {})
            if path.suffix != ".nc":
                file[name] = array
                file[name].attrs.update(own)
                continue
            axes = [f"axis_{at}_of_{size}" for at, size in enumerate(array.shape)]
            for axis, size in zip(axes, array.shape, strict=True):
                if axis not in file.dimensions:
                    file.createDimension(axis, size)
            file.createVariable(name, array.dtype, axes)[:] = array
            file[name].setncatts(own)
    return path
