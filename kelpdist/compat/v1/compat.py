"""``tf.compat``: conversions between text and bytes."""

from kelpdist.compat.v1._arguments import missing_names

__all__ = ["as_bytes", "as_str", "as_text"]
__getattr__ = missing_names(__name__)


def as_text(bytes_or_text: bytes | str, encoding: str = "utf-8") -> str:
    return bytes_or_text if isinstance(bytes_or_text, str) else str(bytes_or_text, encoding)


def as_bytes(bytes_or_text: bytes | str, encoding: str = "utf-8") -> bytes:
    if isinstance(bytes_or_text, str):
        return bytes_or_text.encode(encoding)
    return bytes(memoryview(bytes_or_text))


as_str = as_text
