"""Puts a model and its weights on disk, or leaves what was there."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xxhash
from onnx import ModelProto, TensorProto, helper, numpy_helper

from kelpdist import files
from kelpdist.checkpoint.archive import cannot_write
from kelpdist.graph.dtypes import Array

# Protobuf holds 2 GiB at most, nodes included.
MOST_BYTES = 2**31 - 2**26
_SMALLEST_OUTSIDE, _PAGE = 1024, 4096


def write(path: Path, model: ModelProto, arrays: Mapping[str, Array]) -> None:
    is_large = sum(array.nbytes for array in arrays.values()) > MOST_BYTES
    outside = {n: a for n, a in arrays.items() if is_large and a.nbytes >= _SMALLEST_OUTSIDE}
    for name, array in arrays.items():
        if name not in outside:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if outside:
            model.graph.initializer.extend(_write_beside(path, outside))
        with files.replacing(path) as temporary:
            temporary.write_bytes(model.SerializeToString())
    except OSError as error:
        raise cannot_write(path, error) from None


def _write_beside(path: Path, arrays: Mapping[str, Array]) -> list[TensorProto]:
    """The file is named after its content, so an earlier model keeps its own until replaced."""
    hasher = xxhash.xxh3_64()
    for array in arrays.values():
        hasher.update(np.ascontiguousarray(array).data)
    location, tensors = f"{path.name}.{hasher.hexdigest()}.data", []
    with files.replacing(path.with_name(location)) as temporary, temporary.open("wb") as file:
        for name, array in arrays.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(name=name, dims=array.shape, data_type=kind)
            tensor.data_location = TensorProto.EXTERNAL
            file.write(bytes(-file.tell() % _PAGE))
            place = {"location": location, "offset": file.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).data)
            tensors.append(tensor)
    return tensors
