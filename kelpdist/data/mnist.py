"""MNIST, Fashion-MNIST, and the sample of MNIST that ships with kelpdist."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from kelpdist import files
from kelpdist.data.download import download
from kelpdist.data.idx import read_idx
from kelpdist.data.pixels import Split, ready_to_feed
from kelpdist.data.unpacked import read_through_cache
from kelpdist.errors import DataError

Folder: TypeAlias = str | os.PathLike[str] | None

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
SAMPLE_FILES = [Path(__file__).with_name("mnist_sample") / name for name in FILES]


class Publication(NamedTuple):
    name: str
    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]


MNIST = Publication(
    "mnist",
    (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ),
    (
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
)
FASHION_MNIST = Publication(
    "fashion-mnist",
    (
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ),
    (
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
)


def load_mnist(data_dir: Folder = None, *, flatten: bool = True) -> tuple[Split, Split]:
    """MNIST: 60,000 training and 10,000 test images of handwritten digits.

    It reads ``train-images-idx3-ubyte.gz``, ``train-labels-idx1-ubyte.gz``,
    ``t10k-images-idx3-ubyte.gz`` and ``t10k-labels-idx1-ubyte.gz``; unpacked files will do. They
    come from the first folder that holds all four, of ``data_dir/mnist``, ``data_dir``,
    ``$KELPDIST_DATA/mnist`` and ``data/mnist`` in the cache. Fashion-MNIST uses the same file
    names, so a folder that holds the other set's label files, as published, is passed over.

    If no folder has them, the missing files are downloaded. A truncated or damaged file raises a
    ``DataError`` that names it. Large gzipped files are unpacked once into ``unpacked/`` in the
    cache, where ranks share them; that folder is safe to delete.

    Args:
        data_dir: The folder to search first, and to download into in place of the cache.
        flatten: Whether the images have the shape ``(N, 784)`` instead of ``(N, 28, 28, 1)``.

    Returns:
        ``(train_images, train_labels), (test_images, test_labels)``.
    """
    return ready_to_feed(read_bytes(MNIST, data_dir), flatten)


def load_fashion_mnist(data_dir: Folder = None, *, flatten: bool = True) -> tuple[Split, Split]:
    """Fashion-MNIST: 60,000 training and 10,000 test images of clothes, in 10 classes.

    The files are named, found and downloaded as for ``load_mnist``, with ``fashion-mnist`` in place
    of ``mnist`` in the folders' names.

    Args:
        data_dir: The folder to search first, and to download into in place of the cache.
        flatten: Whether the images have the shape ``(N, 784)`` instead of ``(N, 28, 28, 1)``.

    Returns:
        ``(train_images, train_labels), (test_images, test_labels)``.
    """
    return ready_to_feed(read_bytes(FASHION_MNIST, data_dir), flatten)


def load_mnist_sample(*, flatten: bool = True) -> tuple[Split, Split]:
    """4,000 training and 1,000 test digits from MNIST's training set, shipped in the package.

    Args:
        flatten: Whether the images have the shape ``(N, 784)`` instead of ``(N, 28, 28, 1)``.

    Returns:
        ``(train_images, train_labels), (test_images, test_labels)``.
    """
    return ready_to_feed(read_sample_bytes(), flatten)


def read_bytes(publication: Publication, data_dir: Folder) -> tuple[Split, Split]:
    """The set with its pixels as they are stored, from 0 to 255."""
    return _read(locate(publication, data_dir))


def read_sample_bytes() -> tuple[Split, Split]:
    return _read(SAMPLE_FILES)


def locate(publication: Publication, data_dir: Folder) -> list[Path]:
    """Where the ``FILES`` are, after a download if need be."""
    cache = files.cache_folder() / "data" / publication.name
    folders = []
    if data_dir is not None:
        folders += [Path(data_dir).expanduser() / publication.name, Path(data_dir).expanduser()]
    if shared := os.environ.get("KELPDIST_DATA"):
        folders.append(Path(shared).expanduser() / publication.name)
    for folder in [*folders, cache]:
        if len(found := _present(folder, publication)) == len(FILES):
            return list(found.values())

    # Both sets use the same file names, so a new download gets a folder of its own.
    target = cache if data_dir is None else folders[0]
    if data_dir is not None and _present(folders[1], publication):
        target = folders[1]
    if _holds_another_set(target, publication):
        raise DataError(
            f"{target} holds another data set than {publication.name}, under the same file names. "
            "Move those files to a folder of their own."
        )
    present = _present(target, publication)
    checksums = dict(zip(FILES, publication.checksums, strict=True))
    missing = {name: checksums[name] for name in FILES if name not in present}
    try:
        download(target, missing, publication.mirrors)
    except DataError as error:
        raise DataError(
            f"Found no {publication.name} in {', '.join(map(str, [*folders, cache]))}, and could "
            f"not download it: {error}.\nOn a machine that is online, fetch {', '.join(missing)} "
            f"from {publication.mirrors[0]} and put them in {target}."
        ) from None
    return list(_present(target, publication).values())


def _holds_another_set(folder: Path, publication: Publication) -> bool:
    """Whether the labels, which are quick to check, are those published under another name."""
    others = {*MNIST.checksums, *FASHION_MNIST.checksums} - {*publication.checksums}
    labels = [folder / name for name in FILES if "labels" in name]
    return any(
        hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() in others
        for path in labels
        if os.path.isfile(path) and os.access(path, os.R_OK)
    )


def _present(folder: Path, publication: Publication) -> dict[str, Path]:
    """The files that a folder has, also unpacked, or named as some archivers name them."""
    if _holds_another_set(folder, publication):
        return {}
    found = {}
    for name in FILES:
        plain = name.removesuffix(".gz")
        spellings = (folder / each for each in (name, plain, plain.replace("-idx", ".idx")))
        if path := next(filter(os.path.isfile, spellings), None):
            found[name] = path
    return found


def _read(paths: list[Path]) -> tuple[Split, Split]:
    return _split(paths[0], paths[1]), _split(paths[2], paths[3])


def _split(image_path: Path, label_path: Path) -> Split:
    images, labels = read_through_cache(image_path), read_idx(label_path)
    if images.shape[1:] != (28, 28) or images.dtype != np.uint8 or not len(images):
        raise DataError(
            f"{image_path} should hold 28×28 images of bytes, but holds {images.dtype} of shape "
            f"{images.shape}. Replace it with the right file."
        )
    if labels.shape != images.shape[:1]:
        raise DataError(
            f"{label_path} should hold one label for each of the {len(images)} images in "
            f"{image_path.name}, but has the shape {labels.shape}. Replace it with the right file."
        )
    if (bad := np.flatnonzero(~np.isin(labels, range(10)))).size:
        raise DataError(
            f"{label_path}: label {labels[bad[0]]} of example {bad[0]} is out of range, as the "
            "classes are 0 to 9. Replace it with the right file."
        )
    return images.reshape(-1, 28, 28, 1), labels.astype(np.int64)
