"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), from their binary archives, which hold no code."""

import gzip
import os
import zlib
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from kelpdist import checks, files
from kelpdist.data.download import download
from kelpdist.data.mnist import Folder
from kelpdist.data.pixels import Split, ready_to_feed
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array

MIRRORS: tuple[str, ...] = ("https://www.cs.toronto.edu/~kriz/",)
_PIXELS = 3 * 32 * 32


class Archive(NamedTuple):
    name: str
    file: str
    checksum: str
    # The folder inside it, and the number of examples in each of its files; the test file last.
    folder: str
    members: dict[str, int]
    # An example is one byte for each of these numbers of classes, and then its pixels.
    classes: tuple[int, ...]

    def size_of(self, member: str) -> int:
        return self.members[member] * (len(self.classes) + _PIXELS)


CIFAR10 = Archive(
    "cifar10",
    "cifar-10-binary.tar.gz",
    "c32a1d4ab5d03f1284b67883e8d87530",
    "cifar-10-batches-bin",
    dict.fromkeys([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"], 10_000),
    (10,),
)
CIFAR100 = Archive(
    "cifar100",
    "cifar-100-binary.tar.gz",
    "03b5dce01913d631647c71ecec9e9cb8",
    "cifar-100-binary",
    {"train.bin": 50_000, "test.bin": 10_000},
    (20, 100),
)


def load_cifar10(data_dir: Folder = None, *, flatten: bool = False) -> tuple[Split, Split]:
    """CIFAR-10: 50,000 training and 10,000 test photographs, in 10 classes.

    They were collected by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton. As floats, the images
    take 737 MB in each process.

    It reads ``cifar-10-binary.tar.gz``, the folder inside that archive, or its ``.bin`` files. They
    come from the first folder that holds them, of ``data_dir/cifar10``, ``data_dir``,
    ``$KELPDIST_DATA/cifar10`` and ``data/cifar10`` in the cache. If none does, the archive is
    downloaded. The "python version" consists of pickles, which can run code, and is never read.

    Args:
        data_dir: The folder to search first, and to download into in place of the cache.
        flatten: Whether the images have the shape ``(N, 3072)`` instead of ``(N, 32, 32, 3)``.

    Returns:
        ``(train_images, train_labels), (test_images, test_labels)``.
    """
    return ready_to_feed(read_bytes(CIFAR10, data_dir), flatten)


def load_cifar100(
    data_dir: Folder = None,
    *,
    flatten: bool = False,
    label_mode: Literal["fine", "coarse"] = "fine",
) -> tuple[Split, Split]:
    """CIFAR-100: 50,000 training and 10,000 test photographs, in 100 classes.

    Its authors and size are those of CIFAR-10. ``cifar-100-binary.tar.gz`` is found and downloaded
    as for ``load_cifar10``, with ``cifar100`` in place of ``cifar10`` in the folders' names.

    Args:
        data_dir: The folder to search first, and to download into in place of the cache.
        flatten: Whether the images have the shape ``(N, 3072)`` instead of ``(N, 32, 32, 3)``.
        label_mode: ``"fine"`` for the 100 classes, or ``"coarse"`` for their 20 groups.

    Returns:
        ``(train_images, train_labels), (test_images, test_labels)``.
    """
    column = checks.one_of("label_mode", label_mode, {"fine": 1, "coarse": 0})
    return ready_to_feed(read_bytes(CIFAR100, data_dir, column), flatten)


def read_bytes(archive: Archive, data_dir: Folder, column: int = -1) -> tuple[Split, Split]:
    """The set with its pixels as they are stored, from 0 to 255. The last labels are the finest."""
    path = _locate(archive, data_dir)
    try:
        contents = (_read_folder if path.is_dir() else _read_archive)(archive, path)
    except (OSError, EOFError, zlib.error, DataError) as error:
        raise _damaged(path, error) from None
    parts = []
    for member, count in archive.members.items():
        records = np.frombuffer(contents[member], np.uint8).reshape(count, -1)
        if (bad := np.argwhere(records[:, :-_PIXELS] >= archive.classes)).size:
            row, at = bad[0]
            raise _damaged(
                path, f"label {records[row, at]} of example {row} in {member} is out of range"
            )
        parts.append(records)
    train, test = (_split(np.concatenate(p), column) for p in (parts[:-1], parts[-1:]))
    return train, test


def _damaged(path: Path, problem: object) -> DataError:
    return DataError(
        f"Cannot read {path}: {problem}. Replace it, or delete it to have it downloaded again."
    )


def _split(records: Array, column: int) -> Split:
    planes = records[:, -_PIXELS:].reshape(-1, 3, 32, 32)
    labels = records[:, :-_PIXELS][:, column]
    return np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), labels.astype(np.int64)


def _locate(archive: Archive, data_dir: Folder) -> Path:
    cache = files.cache_folder() / "data" / archive.name
    folders = []
    if data_dir is not None:
        folders += [Path(data_dir).expanduser() / archive.name, Path(data_dir).expanduser()]
    if shared := os.environ.get("KELPDIST_DATA"):
        folders.append(Path(shared).expanduser() / archive.name)
    folders.append(cache)
    for folder in folders:
        for unpacked in folder / archive.folder, folder:
            if all(os.path.isfile(unpacked / member) for member in archive.members):
                return unpacked
        if os.path.isfile(folder / archive.file):
            return folder / archive.file

    target = cache if data_dir is None else folders[0]
    try:
        download(target, {archive.file: archive.checksum}, MIRRORS)
    except DataError as error:
        raise DataError(
            f"Found no {archive.name} in {', '.join(map(str, folders))}, and could not download "
            f"it: {error}.\nOn a machine that is online, fetch {MIRRORS[0]}{archive.file} and put "
            f"it in {target}."
        ) from None
    return target / archive.file


def _check_size(archive: Archive, member: str, size: int) -> None:
    if size != archive.size_of(member):
        raise DataError(f"{member} has {size:,} bytes instead of {archive.size_of(member):,}")


def _read_folder(archive: Archive, folder: Path) -> dict[str, bytes]:
    for member in archive.members:
        _check_size(archive, member, (folder / member).stat().st_size)
    return {member: (folder / member).read_bytes() for member in archive.members}


def _read_archive(archive: Archive, path: Path) -> dict[str, bytes]:
    """Straight into memory: no name inside the archive ever becomes a path on disk."""
    import tarfile

    contents = {}
    with gzip.open(path) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                for entry in tar:
                    member = entry.name.rpartition("/")[2]
                    if member in archive.members and entry.isfile():
                        _check_size(archive, member, entry.size)
                        contents[member] = tar.extractfile(entry).read()  # type: ignore[union-attr]
        except tarfile.TarError as error:
            raise DataError(str(error)) from None
        while stream.read(2**20):  # gzip checks its sum only at the very end.
            pass
    if missing := [member for member in archive.members if member not in contents]:
        raise DataError(f"it lacks {missing[0]}, so it is not the binary version of {archive.name}")
    return contents
