"""Fetches a data set's files once, however many ranks ask for them at the same moment."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kelpdist import files, locks
from kelpdist.errors import DataError

_TIMEOUT_SECONDS = 20


def download(folder: Path, checksums: Mapping[str, str], mirrors: Sequence[str]) -> None:
    """Fetch the files that are missing. A file gets its name only once its MD5 sum is right."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locks.exclusively(folder / "download"):
            for name, checksum in checksums.items():
                if not (folder / name).is_file():
                    good = _from_any_mirror(folder / name, checksum, mirrors)
                    # A silent mirror is to cost one time-out, not one a file.
                    mirrors = [good, *(mirror for mirror in mirrors if mirror != good)]
    except OSError as error:
        raise DataError(f"cannot write to {folder} ({error.strerror})") from None


def _from_any_mirror(path: Path, checksum: str, mirrors: Sequence[str]) -> str:
    from http.client import HTTPException

    problems = []
    for mirror in mirrors:
        try:
            with files.replacing(path) as temporary:
                _fetch(mirror + path.name, temporary, checksum)
            return mirror
        except (OSError, HTTPException, DataError) as error:
            problems.append(f"{mirror}{path.name}: {getattr(error, 'reason', error)}")
    raise DataError("; ".join(problems))


def _fetch(url: str, target: Path, checksum: str) -> None:
    from urllib.request import urlopen

    from tqdm import tqdm

    digest = hashlib.md5(usedforsecurity=False)
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, target.open("wb") as file:
        progress = tqdm(
            desc=url.rpartition("/")[2],
            total=response.length,
            unit="B",
            unit_scale=True,
            mininterval=0.1 if sys.stderr.isatty() else 5,
        )
        with progress:
            while piece := response.read(2**16):
                file.write(piece)
                digest.update(piece)
                progress.update(len(piece))
    if digest.hexdigest() != checksum:
        raise DataError(f"its MD5 sum is {digest.hexdigest()}, not {checksum}")
