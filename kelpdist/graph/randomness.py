"""A graph's random state: one seed and a few counters, from which every draw is derived."""

from collections import Counter

import xxhash

from kelpdist import checks


def derive_key(*parts: int | str) -> int:
    """Hash the parts to 62 bits, so that the sum of two keys still fits an int64."""
    return xxhash.xxh3_64_intdigest(repr(parts).encode()) >> 2


class RandomState:
    """Independent streams of keys. Drawing from one stream never shifts another."""

    def __init__(self, seed: int) -> None:
        self.counters: Counter[str] = Counter()
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self.seed = checks.whole_number("The seed", seed, minimum=0)
        self.counters.clear()

    def peek(self, stream: str) -> int:
        return derive_key(self.seed, stream, self.counters[stream])

    def draw(self, stream: str) -> int:
        key = self.peek(stream)
        self.counters[stream] += 1
        return key
