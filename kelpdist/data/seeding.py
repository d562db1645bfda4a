"""Seeds the global random generators of Python, numpy and PyTorch for one example at a time."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xxhash

from kelpdist import forks

# The generators belong to the process, so threads that read examples take turns.
_LOCK = threading.RLock()
forks.holding(_LOCK)


class GlobalGenerators:
    def __init__(self) -> None:
        # Not `torch.manual_seed`, which also seeds every kind of accelerator, and is slow.
        self._torch: Any = getattr(sys.modules.get("torch"), "default_generator", None)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Puts their state back afterwards. That costs more than seeding, so do it once a batch."""
        with _LOCK, self.restored():
            yield

    @contextmanager
    def restored(self) -> Iterator[None]:
        """The same, without making other threads wait."""
        of_python = random.getstate()
        of_numpy: Any = np.random.get_state(legacy=False)
        of_torch = None if self._torch is None else self._torch.get_state()
        try:
            yield
        finally:
            random.setstate(of_python)
            if of_numpy["bit_generator"] == "MT19937":  # numpy reads a list much faster.
                of_numpy["state"]["key"] = of_numpy["state"]["key"].tolist()
            np.random.set_state(of_numpy)
            if self._torch is not None:
                self._torch.set_state(of_torch)

    def seed(self, key: int, place: int, purpose: str = "") -> None:
        """Each gets other bits, as all three are Mersenne Twisters and could draw alike."""
        bits = xxhash.xxh3_128_intdigest(place.to_bytes(8, "little") + purpose.encode(), key)
        random.seed(bits >> 64)
        np.random.seed(bits & 0xFFFFFFFF)
        if self._torch is not None:
            self._torch.manual_seed(bits >> 32 & 0xFFFFFFFF)

    def position(self) -> tuple[object, ...]:
        """Tells whether anything was drawn since a seeding. It moves the generators on."""
        of_torch = None if self._torch is None else self._torch.get_state().numpy().tobytes()
        return random.random(), np.random.random(), of_torch
