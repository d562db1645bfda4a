"""The folder that a run writes to. Only rank 0 touches it."""

import itertools
import time
from pathlib import Path

from kelpdist import comm
from kelpdist.cli.job import config
from kelpdist.cli.results.trained import CHECKPOINTS, MODEL
from kelpdist.errors import ArgumentError

CONFIG = "config.toml"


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
    saved = wanted / CONFIG
    if saved.exists() and not saved.read_bytes().startswith(config.HEADING.strip().encode()):
        raise ArgumentError(
            f"The run would replace {saved}, which kelpdist did not write. Rename that file, or "
            "choose another folder with --out."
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
