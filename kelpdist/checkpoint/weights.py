"""A model's weights in a file: in the model's order, under the variables' names."""

from collections.abc import Callable, Sequence
from pathlib import Path

from kelpdist import comm
from kelpdist.checkpoint import archive, snapshot
from kelpdist.checkpoint.archive import Archive, PathLike
from kelpdist.checkpoint.foreign import formats, matching
from kelpdist.errors import CheckpointError
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Layer
from kelpdist.ops import Variable
from kelpdist.runtime.distributed import partitions, rendezvous


def save(path: PathLike, weights: Sequence[Variable]) -> None:
    with partitions.gathered(weights):
        if comm.position().rank == 0:
            arrays = {weight.name: weight._streamed() for weight in weights}
            archive.write(path, Archive(arrays, {"weights": list(arrays)}))


def load(path: PathLike, weights: Sequence[Variable]) -> None:
    """By order and not by name, since a layer's number depends on what else was built before."""
    _load(path, lambda: _read_own(Path(path)), lambda stored: _paired(path, stored, weights))


def _paired(
    path: PathLike, stored: Archive, weights: Sequence[Variable]
) -> list[tuple[str, Variable]]:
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
    return pairs


def load_foreign(
    path: PathLike,
    model: Layer,
    ends: tuple[Sequence[Tensor], Sequence[Tensor]],
    options: matching.MatchOptions,
) -> None:
    """By name. ``ends`` are the outputs and the inputs, between which images may be flattened."""
    weights = model.weights

    def converted() -> Archive:
        values = matching.values_for(model, ends, Path(path), options)
        return Archive({str(at): values[w] for at, w in enumerate(weights) if w in values}, {})

    _load(path, converted, lambda stored: [(at, weights[int(at)]) for at in stored.arrays])


def _read_own(path: Path) -> Archive:
    kind = formats.format_of(path)
    if kind in (formats.SAFETENSORS, formats.NPZ, formats.JSON):
        raise CheckpointError(
            f"kelpdist did not write {path}. Say whose weights these are, with layout='pytorch', "
            "'chainer' or 'keras': shapes cannot tell, as a square kernel fits either way round."
        )
    formats.check_readable(path, kind)
    return archive.verify(path)


def _load(
    path: PathLike,
    read: Callable[[], Archive],
    pair: Callable[[Archive], Sequence[tuple[str, Variable]]],
) -> None:
    """Rank 0 reads, after whatever it was saving. A rank that makes this call alone reads too."""
    with rendezvous.call(comm.world(), f"loading {Path(path)}", rendezvous.Kind.READ) as ranks:
        stored = snapshot.outline(ranks, snapshot.on_rank_zero(ranks, read))
        assert stored is not None
        snapshot.assign(ranks, stored, pair(stored))
