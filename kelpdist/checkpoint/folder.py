"""A folder of checkpoints, and the index that says in which order they were written.

Neither names nor dates could tell: steps start over, and copying a folder changes its dates.
"""

import glob
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from kelpdist import console, files
from kelpdist.checkpoint import archive
from kelpdist.checkpoint.archive import Archive, DamagedError
from kelpdist.errors import CheckpointError

INDEX, INDEX_VERSION, SUFFIX = "checkpoints.json", 1, ".safetensors"


def file_of(path: archive.PathLike) -> Path:
    """Checkpoints are named with or without their ending."""
    return Path(os.fspath(path).removesuffix(SUFFIX) + SUFFIX)


def add(path: Path, checkpoint: Archive, series: str, keep: int | None) -> None:
    """Write a checkpoint, and only then delete all but the last ``keep`` of its ``series``."""
    folder = path.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files.remove_leftovers(folder, INDEX)
        files.remove_leftovers(folder, f"{glob.escape(series)}*{SUFFIX}")
        names = [name for name in _listed(folder) if name != path.name]
        is_new = not path.exists()
        if is_new:  # Listed first, so that a kill can leave no file that is never cleared away.
            _write_index(folder, [*names, path.name])
        archive.write(path, checkpoint)
        if not is_new:
            _write_index(folder, [*names, path.name])
        own = [name for name in names if _is_of(series, name)]
        for name in own[: max(0, len(own) + 1 - keep)] if keep else ():
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise archive.cannot_write(path, error) from None


def newest(folder: Path, series: str | None = None) -> tuple[Path, Archive] | None:
    """The newest checkpoint that is intact; ``None`` if the folder holds none at all."""
    damaged = []
    listed = [name for name in _listed(folder) if series is None or _is_of(series, name)]
    # Those that were copied in by hand serve only if none of the index's does.
    strays = [
        n for n in _numbered(_present(folder) - set(listed)) if series is None or _is_of(series, n)
    ]
    for name in reversed([*strays, *listed]):
        try:
            found = folder / name, archive.verify(folder / name)
        except DamagedError as error:
            damaged.append(error)
            continue
        for each in damaged:
            console.notice(f"{each.problem} Using {name} instead.")
        own = [each for each in strays if _is_of(name.rpartition("-")[0], each)]
        if name in listed and own and _numbered({name, *own})[-1] != name:
            console.notice(f"Using {name}. To use {own[-1]} instead, delete {folder / INDEX}.")
        return found
    if damaged:
        raise CheckpointError(
            f"No checkpoint in {folder} is intact. {damaged[0].problem} Copy a good one there, "
            "or delete them to start over."
        )
    return None


def _is_of(series: str, name: str) -> bool:
    return re.fullmatch(rf"{re.escape(series)}(-\d+)?{SUFFIX}", name) is not None


def _present(folder: Path) -> set[str]:
    try:
        return {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except OSError as error:
        raise CheckpointError(f"Cannot read {folder}: {error.strerror}.") from None


def _listed(folder: Path) -> list[str]:
    """The checkpoints that exist, the oldest first."""
    present = _present(folder)
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        index = json.loads((folder / INDEX).read_bytes())
        names = [name for name in index["checkpoints"] if name in present]
        if index["version"] <= INDEX_VERSION and (names or not _numbered(present)):
            return [name for name in names if name.endswith(SUFFIX)]
    found = _numbered(present)
    if found and INDEX in present:
        console.notice(f"{folder / INDEX} is of no use, so checkpoints go by their numbers.")
    return found


def _numbered(names: set[str]) -> list[str]:
    matches = filter(None, (re.fullmatch(rf".*-(\d+){SUFFIX}", name) for name in sorted(names)))
    return [match[0] for match in sorted(matches, key=lambda match: int(match[1]))]


def _write_index(folder: Path, names: list[str]) -> None:
    with files.replacing(folder / INDEX) as temporary:
        temporary.write_text(json.dumps({"version": INDEX_VERSION, "checkpoints": names}, indent=1))
