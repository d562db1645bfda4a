"""Small pieces of messages."""

from collections.abc import Iterable


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def some(texts: Iterable[str], most: int = 5) -> str:
    listed = list(texts)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(map(quoted, listed[:most])) + rest


def by(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape))
