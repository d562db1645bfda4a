"""Reads an ONNX file and its tensors, and trusts neither."""

import math
import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

from kelpdist.errors import ArgumentError, CheckpointError, UnsupportedError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array, DType

Source: TypeAlias = str | os.PathLike[str] | ModelProto

TYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in dtypes.SUPPORTED
}
_REMARKS = ("doc_string", "metadata_props")


def number_type(code: int) -> DType:
    if code not in TYPES:
        names = {number: name for name, number in TensorProto.DataType.items()}
        raise UnsupportedError(f"the number type {str(names.get(code, code)).lower()}")
    return TYPES[code]


def is_standard(domain: str) -> bool:
    return domain in ("", "ai.onnx")


def _is_legible(message: Message) -> bool:
    """Protobuf hands out bytes for a string that is not UTF-8. The tensors' data is not touched."""
    for field in message.DESCRIPTOR.fields:
        if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE) or field.name in _REMARKS:
            continue
        value = getattr(message, field.name)
        if isinstance(value, Message):
            values = [value] if message.HasField(field.name) else []
        else:
            values = [value] if isinstance(value, (str, bytes)) else value
        for each in values:
            if isinstance(each, bytes) or (isinstance(each, Message) and not _is_legible(each)):
                return False
    return True


class ModelFile:
    def __init__(self, source: Source) -> None:
        self._folder: Path | None = None
        if isinstance(source, ModelProto):
            self.label, self.proto = "the ONNX model", source
        elif isinstance(source, (str, os.PathLike)):
            self.label, self._folder = os.fspath(source), Path(source).parent.resolve()
            self.proto = self._parse(Path(source))
        else:
            raise ArgumentError(
                f"Expected the path of an ONNX file or a ModelProto, got a {type(source).__name__}."
            )
        # The opsets are written after the graph, so a file that was cut between the two parses.
        if not self.proto.graph.output or not self.proto.opset_import:
            raise self.damaged("it is truncated or incomplete, as it lacks its outputs or opsets")
        if not _is_legible(self.proto):
            raise self.damaged("it is damaged, as one of its names is no text")
        if self.proto.functions:
            self._inline_functions()
        standard = (each.version for each in self.proto.opset_import if is_standard(each.domain))
        self.opset: int = max(standard, default=0)

    def damaged(self, problem: str) -> CheckpointError:
        return CheckpointError(f"Cannot load {self.label}: {problem}. Download or export it again.")

    def _parse(self, path: Path) -> ModelProto:
        try:
            return ModelProto.FromString(path.read_bytes())
        except OSError as error:
            raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None
        except DecodeError:
            raise self.damaged("it is truncated, or no ONNX model") from None

    def _inline_functions(self) -> None:
        try:
            self.proto = onnx.inliner.inline_local_functions(self.proto)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise self.damaged(f"its functions are not valid ({error})") from None

    def array(self, tensor: TensorProto) -> Array:
        dtype, shape = number_type(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise self.damaged(f"the tensor '{tensor.name}' has the shape {shape}")
        if tensor.data_location == TensorProto.EXTERNAL:
            stored = self._external_bytes(tensor, math.prod(shape) * dtype.itemsize)
            little_endian = np.frombuffer(stored, dtype.newbyteorder("<"))
            return little_endian.astype(dtype, copy=False).reshape(shape)
        try:
            return onnx.numpy_helper.to_array(tensor)
        except ValueError:
            raise self.damaged(
                f"the tensor '{tensor.name}' is truncated, or does not fit its shape {shape}"
            ) from None

    def _external_bytes(self, tensor: TensorProto, length: int) -> bytes:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        path = self._inside_folder(tensor.name, fields.get("location", ""))
        offset, stated = fields.get("offset", "0"), fields.get("length", str(length))
        if not offset.isdecimal() or not stated.isdecimal() or int(stated) != length:
            raise self.damaged(
                f"the tensor '{tensor.name}' has {length} bytes, but its external data is said "
                f"to have {stated!r} from offset {offset!r}"
            )
        try:
            if (size := path.stat().st_size) < int(offset) + length:
                raise self.damaged(
                    f"{path} is truncated. It has {size} bytes, and the tensor '{tensor.name}' "
                    f"ends at byte {int(offset) + length}"
                )
            with path.open("rb") as file:
                file.seek(int(offset))
                return file.read(length)
        except OSError as error:
            raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None

    def _inside_folder(self, name: str, location: str) -> Path:
        problem = f"Cannot load {self.label}: the tensor '{name}' is kept in {location!r}"
        if self._folder is None:
            raise CheckpointError(f"{problem}, and a ModelProto has no folder. Pass the path.")
        if "\0" in location:
            raise self.damaged(f"{location!r} is not the name of a file")
        path = Path(os.path.realpath(self._folder / location))
        if not path.is_relative_to(self._folder):
            raise CheckpointError(
                f"{problem}, which leads outside the model's folder {self._folder}. If you trust "
                "that file, copy it into the folder; a symbolic link will not do."
            )
        if not os.path.isfile(path):
            raise CheckpointError(f"{problem}, but {path} is no file. Put it beside the model.")
        return path
