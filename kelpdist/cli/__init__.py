"""The ``kelpdist`` command. However many ranks run it, it says each thing once."""

import sys
from collections.abc import Sequence

from kelpdist.cli import train
from kelpdist.cli.parsing import Parser, UsageError
from kelpdist.errors import KelpError
from kelpdist.runtime import ending
from kelpdist.version import __version__

FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="kelpdist", description="Train neural networks on any number of ranks.")
    parser.add_argument("--version", action="version", version=f"kelpdist {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    train.declare(commands.add_parser("train", help="train a built-in model"))
    try:
        options = parser.parse_args(arguments)
        return int(options.command(options))
    except KelpError as error:
        _fail(f"error: {error}")
        return BAD_USAGE if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        _fail("interrupted")
        return INTERRUPTED


def _fail(message: str) -> None:
    ending.fail(lambda who: print(f"kelpdist: {message}", file=sys.stderr))
