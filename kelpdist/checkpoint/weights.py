"""A model's weights in a file: in the model's order, under the variables' names."""

from collections.abc import Sequence

from kelpdist import comm
from kelpdist.checkpoint import archive
from kelpdist.checkpoint.archive import Archive, PathLike
from kelpdist.errors import CheckpointError
from kelpdist.ops import Variable


def save(path: PathLike, weights: Sequence[Variable]) -> None:
    if comm.position().rank == 0:
        arrays = {weight.name: weight.numpy() for weight in weights}
        archive.write(path, Archive(arrays, {"weights": list(arrays)}))


def load(path: PathLike, weights: Sequence[Variable]) -> None:
    """By order and not by name, since a layer's number depends on what else was built before."""
    arrays, details = archive.read(path)
    names = details.get("weights")
    if names is None:
        raise CheckpointError(f"{path} holds no model's weights.")
    if len(names) != len(weights):
        raise CheckpointError(
            f"{path} holds {len(names)} weights, but the model has {len(weights)}. Build the "
            "model as it was when it was saved. Nothing was changed."
        )
    for name, weight in zip(names, weights, strict=True):
        if arrays[name].shape != weight.shape:
            raise CheckpointError(
                f"{weight.label} has the shape {weight.shape}, but '{name}' in {path} has the "
                f"shape {arrays[name].shape}. Build the model as it was when it was saved. "
                "Nothing was changed."
            )
    for name, weight in zip(names, weights, strict=True):
        weight.set_value(arrays[name])
