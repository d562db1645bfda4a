"""``tf.logging``. It writes to stderr through Python's logger ``"tensorflow"``, on rank 0 only."""

import logging
from logging import DEBUG, ERROR, FATAL, INFO, WARN
from typing import Any

from kelpdist import comm
from kelpdist.compat.v1._arguments import missing_names

# fmt: off
__all__ = [
    "DEBUG", "ERROR", "FATAL", "INFO", "WARN", "debug", "error", "fatal", "get_verbosity", "info",
    "log", "set_verbosity", "warn", "warning",
]
# fmt: on
__getattr__ = missing_names(__name__)


def _is_rank_zero(record: logging.LogRecord) -> bool:
    return comm.position().rank == 0


def get_logger() -> logging.Logger:
    logger = logging.getLogger("tensorflow")
    if _is_rank_zero not in logger.filters:
        logger.addFilter(_is_rank_zero)
        if not logger.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
            logger.addHandler(handler)
    return logger


def set_verbosity(v: int | str) -> None:
    get_logger().setLevel(v)


def get_verbosity() -> int:
    return get_logger().getEffectiveLevel()


def log(level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
    get_logger().log(level, msg, *args, **kwargs)


def debug(msg: Any, *args: Any, **kwargs: Any) -> None:
    log(DEBUG, msg, *args, **kwargs)


def info(msg: Any, *args: Any, **kwargs: Any) -> None:
    log(INFO, msg, *args, **kwargs)


def warning(msg: Any, *args: Any, **kwargs: Any) -> None:
    log(WARN, msg, *args, **kwargs)


def error(msg: Any, *args: Any, **kwargs: Any) -> None:
    log(ERROR, msg, *args, **kwargs)


def fatal(msg: Any, *args: Any, **kwargs: Any) -> None:
    log(FATAL, msg, *args, **kwargs)


warn = warning
