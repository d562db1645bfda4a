"""Lists the pictures in a folder."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kelpdist.errors import DataError
from kelpdist.intake import text_normalization
from kelpdist.intake.cells import Column, FactorizedTexts
from kelpdist.intake.formats import PICTURE_ENDINGS
from kelpdist.intake.wording import counted, some

# What operating systems leave behind, besides the names that start with a dot.
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


class Folder:
    """``names`` are relative to ``root``, in an order that is the same on every machine."""

    def __init__(self, path: Path, skipped: Sequence[str] = ()) -> None:
        self.root = path if path.is_dir() else path.parent
        self._strays: list[str] = []
        self._skipped = set(map(text_normalization.normalize, skipped))
        try:
            found = (
                self._walk(path, "", set()) if path.is_dir() else {path.name: path.stat().st_size}
            )
        except OSError as error:
            raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None
        self._strays.sort()
        if not found:
            others = f" It holds {some(self._strays)}: name one file." if self._strays else ""
            endings = ", ".join(sorted(PICTURE_ENDINGS))
            raise DataError(f"{path} holds no pictures ({endings}).{others}")
        self.names = sorted(
            found,
            key=lambda n: (text_normalization.natural_order(text_normalization.normalize(n)), n),
        )
        self.sizes = np.array([found[name] for name in self.names], np.int64)

    def _walk(self, folder: Path, prefix: str, above: set[Path]) -> dict[str, int]:
        if (real := folder.resolve()) in above:  # A link that leads back up.
            return {}
        found: dict[str, int] = {}
        with os.scandir(folder) as entries:
            for entry in entries:
                name = prefix + entry.name
                if entry.name.startswith(".") or entry.name.lower() in _LITTER:
                    continue
                if entry.is_dir():
                    if text_normalization.normalize(name) not in self._skipped:
                        found |= self._walk(Path(entry), name + "/", above | {real})
                elif os.path.splitext(name)[1].lower() in PICTURE_ENDINGS:
                    found[name] = entry.stat().st_size
                else:
                    self._strays.append(name)
        return found

    def notes(self) -> list[str]:
        if not self._strays:
            return []
        strays = counted(len(self._strays), "file that is no picture", "files that are no pictures")
        return [f"{self.root}: skipped {strays}: {some(self._strays, 3)}."]

    def classes(self, name: str) -> Column | None:
        """Each picture's topmost subfolder, if any has one."""
        tops = [each.partition("/")[0] if "/" in each else "" for each in self.names]
        texts = {text: code for code, text in enumerate(dict.fromkeys(filter(None, tops)))}
        if not texts:
            return None
        words = FactorizedTexts(np.array([texts.get(top, -1) for top in tops]), list(texts))
        return Column(name, words, lambda row: str(self.root / self.names[row]))
