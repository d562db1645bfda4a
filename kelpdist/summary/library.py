"""Imports tensorboardX when it is first needed, and without PyTorch.

If PyTorch is installed, tensorboardX imports it for the sake of one type annotation, which would
cost every rank seconds and a few hundred megabytes.
"""

import functools
import importlib
import sys
import threading
from typing import Any


class _TorchHider(threading.local):
    """An import hook. Other threads, and this one later on, find PyTorch as usual."""

    active = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if self.active and name == "torch":
            raise ModuleNotFoundError("torch is hidden from tensorboardX", name=name)


_hider = _TorchHider()


@functools.cache
def tensorboardx(module: str) -> Any:
    # The hook stays: taking it out could make another thread's import skip a finder.
    if _hider not in sys.meta_path:
        sys.meta_path.insert(0, _hider)
    _hider.active = True
    try:
        return importlib.import_module(f"tensorboardX.{module}")
    finally:
        _hider.active = False
