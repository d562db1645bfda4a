"""The folder that a run writes to. Only rank 0 touches it."""

import itertools
import time
from pathlib import Path

import numpy as np

from kelpdist import comm, files
from kelpdist.cli import pictures
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.shapes import Dims
from kelpdist.training.callbacks.base import Callback, Logs

CHECKPOINTS, MODEL = "checkpoints", "model.safetensors"


class Results(Callback):
    """Writes the trained model and its pictures, while ``fit`` still holds the folder's lock."""

    def __init__(self, folder: Path, originals: Array | None, picture_shape: Dims) -> None:
        self._folder, self._originals, self._picture_shape = folder, originals, picture_shape

    def on_train_end(self, logs: Logs) -> None:
        if comm.rank() == 0:
            files.remove_leftovers(self._folder)
        self.model.save(self._folder / MODEL)
        if self._originals is not None:
            both = np.stack([self._originals, self.model.predict(self._originals)])
            pairs = both.reshape(2, -1, *self._picture_shape)
            pictures.save_reconstructions(self._folder / "reconstructions.png", *pairs)


def claim(wanted: Path | None, model: str) -> Path:
    if comm.rank() != 0:
        return wanted or Path("runs")
    try:
        if wanted is None:
            return _new_folder(Path("runs"), f"{model}-{time.strftime('%Y%m%d-%H%M%S')}")
        wanted.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(
            f"Cannot make the run folder {error.filename}: {error.strerror}. Choose another "
            "with --out."
        ) from None
    if (wanted / MODEL).exists() and not any((wanted / CHECKPOINTS).glob("*.safetensors")):
        raise ArgumentError(
            f"{wanted} holds a trained model, but no checkpoint to go on from. Choose another "
            f"folder with --out, or delete {MODEL} to start over."
        )
    return wanted


def _new_folder(parent: Path, name: str) -> Path:
    parent.mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = parent / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder
