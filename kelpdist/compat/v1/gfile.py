"""``tf.gfile``, for local paths."""

import glob
import os
import shutil

from kelpdist import comm
from kelpdist.compat.v1._arguments import missing_names

__all__ = ["DeleteRecursively", "Exists", "Glob", "IsDirectory", "ListDirectory", "MakeDirs"]
__getattr__ = missing_names(__name__)

Path = str | os.PathLike[str]


def Exists(filename: Path) -> bool:
    return os.path.exists(filename)


def IsDirectory(dirname: Path) -> bool:
    return os.path.isdir(dirname)


def Glob(filename: Path) -> list[str]:
    """Sorted, so that all ranks see one order."""
    return sorted(glob.glob(os.fspath(filename)))


def ListDirectory(dirname: Path) -> list[str]:
    return sorted(os.listdir(dirname))


def MakeDirs(dirname: Path) -> None:
    """On rank 0 only, which is the one that writes summaries and checkpoints."""
    if comm.position().rank == 0:
        os.makedirs(dirname, exist_ok=True)


def DeleteRecursively(dirname: Path) -> None:
    """On rank 0 only. A slower rank would otherwise delete what rank 0 has written since."""
    if comm.position().rank == 0:
        shutil.rmtree(dirname)
