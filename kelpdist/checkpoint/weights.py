"""A model's weights in a file: in the model's order, under the variables' names."""

from collections.abc import Sequence

from kelpdist import comm
from kelpdist.checkpoint import archive, snapshot
from kelpdist.checkpoint.archive import Archive, PathLike
from kelpdist.errors import CheckpointError
from kelpdist.ops import Variable


def save(path: PathLike, weights: Sequence[Variable]) -> None:
    if comm.position().rank == 0:
        arrays = {weight.name: weight.numpy() for weight in weights}
        archive.write(path, Archive(arrays, {"weights": list(arrays)}))


def load(path: PathLike, weights: Sequence[Variable]) -> None:
    """By order and not by name, since a layer's number depends on what else was built before."""
    stored = snapshot.read_for_all(path)
    names = stored.details.get("weights")
    if names is None:
        raise CheckpointError(f"{path} holds no model's weights.")
    if len(names) != len(weights):
        raise CheckpointError(
            f"{path} holds {len(names)} weights, but the model has {len(weights)}. Build the "
            "model as it was when it was saved. Nothing was changed."
        )
    pairs = list(zip(names, weights, strict=True))
    snapshot.check_fit(path, stored, pairs)
    for name, weight in pairs:
        weight.set_value(stored.arrays[name])
