"""Decides from the training pictures which size and how many channels all are given."""

import math
from collections.abc import Sequence
from pathlib import Path

from kelpdist import checks
from kelpdist.data.datasets import spread_over
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import limits, text_normalization
from kelpdist.intake.options import RECONSTRUCTION
from kelpdist.intake.pictures import decoding
from kelpdist.intake.pictures.folder import Folder
from kelpdist.intake.pictures.recipe import PictureInputs, PictureRecipe
from kelpdist.intake.protocols import Contents
from kelpdist.intake.wording import by, counted, quoted, some

_HEADERS_TO_READ = 1000
_MOST_PIXELS_TO_KEEP, _PIXELS_WHEN_SHRUNK = 128 * 128, 64 * 64
_PARTS = {"train", "training", "val", "valid", "validation", "test", "testing"}


class RawPictures:
    def __init__(
        self,
        path: Path,
        targets: Sequence[str],
        ignore: Sequence[str],
        task: str | None,
        size: tuple[int, int] | None,
    ) -> None:
        self._size = size and _checked_size(size)
        if not path.is_dir():
            raise DataError(f"{path} is one picture. To train, name a folder of them.")
        if len(targets) > 1:
            raise ArgumentError("Pictures have one target, their subfolder. Give it one name.")
        subfolders = {
            text_normalization.normalize(each.name) for each in path.glob("*") if each.is_dir()
        }
        for name in ignore if task != RECONSTRUCTION else ():
            if text_normalization.normalize(name) not in subfolders:
                raise ArgumentError(f"--ignore: {path} has no subfolder {quoted(name)}.")
        self._folder = folder = Folder(path, ignore)
        self.length = len(folder.names)
        self.report = [f"{path}: {counted(self.length, 'picture')}", *folder.notes()]

        classes = None if task == RECONSTRUCTION else folder.classes([*targets, "label"][0])
        if classes is None and (targets or task not in (None, RECONSTRUCTION)):
            raise DataError(f"{path} has no subfolders. Put each class's pictures into one.")
        if classes is not None:
            self._check_classes(classes.words().texts)
        self.targets = [classes] if classes else []

    def _check_classes(self, names: Sequence[str]) -> None:
        root = self._folder.root
        if set(map(text_normalization.normalize, names)) <= _PARTS:
            raise DataError(
                f"The subfolders of {root} are {some(names)}, which are parts and not classes. "
                "Name one with --data, and another with --val-data."
            )
        if len(names) == 1:
            raise DataError(
                f"{root} has the one subfolder {quoted(names[0])}, and so one class. Name that "
                "folder with --data, or add other classes."
            )

    def fit(self, rows: Array) -> tuple[PictureRecipe, Contents]:
        folder = self._folder
        studied = rows[spread_over(len(rows), _HEADERS_TO_READ)]
        infos = [decoding.read_info(folder.root / folder.names[row]) for row in studied]
        sizes = sorted((each[:2] for each in infos), key=lambda size: (math.prod(size), size))
        size = self._size or _modest(*sizes[len(sizes) // 2])
        is_grey = all(each.is_grey for each in infos)
        recipe = PictureRecipe((*size, 1 if is_grey else 3))
        were = by(sizes[0]) if sizes[0] == sizes[-1] else f"{by(sizes[0])} to {by(sizes[-1])}"
        resized = f", resized from {were}" if set(sizes) != {size} else ""
        self.report.append(
            f"  inputs: {by(size)} {'grey' if is_grey else 'colour'} pixels{resized}"
        )
        inputs = PictureInputs(folder, recipe.input_shape)
        return recipe, Contents(self.length, inputs, self.targets, folder.names)


def _checked_size(size: tuple[int, int]) -> tuple[int, int]:
    height, width = (checks.whole_number("A side of the image size", side) for side in size)
    if height * width > limits.INPUT_PIXELS:
        raise ArgumentError(
            f"The image size {by(size)} has {height * width:,} pixels, and the limit is "
            f"{limits.INPUT_PIXELS:,}. Choose a smaller one."
        )
    return height, width


def _modest(height: int, width: int) -> tuple[int, int]:
    if height * width <= _MOST_PIXELS_TO_KEEP:
        return height, width
    factor = math.sqrt(_PIXELS_WHEN_SHRUNK / (height * width))
    return max(4, 4 * round(height * factor / 4)), max(4, 4 * round(width * factor / 4))
