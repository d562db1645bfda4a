"""The ``kelpdist`` command. However many ranks run it, it says each thing once."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from kelpdist.cli import doctor, encode, evaluate, explain, export, launch, predict, train, verify
from kelpdist.cli.parsing import Parser, UsageError
from kelpdist.errors import KelpError
from kelpdist.memory import limits
from kelpdist.runtime.faults import shutdown
from kelpdist.version import __version__

FAILED, BAD_USAGE = 1, 2


def main(arguments: Sequence[str] | None = None) -> int:
    # Python's last collections would spend tenths of a second on memory that is about to go.
    atexit.register(gc.freeze)
    parser = Parser(prog="kelpdist", description="Train neural networks on any number of ranks.")
    parser.add_argument("--version", action="version", version=f"kelpdist {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    train.declare(commands.add_parser("train", help="train a model into a run folder"))
    predict.declare(commands.add_parser("predict", help="write a trained model's answers as CSV"))
    evaluate.declare(commands.add_parser("evaluate", help="measure a trained model on known data"))
    encode.declare(commands.add_parser("encode", help="write each row's code as CSV"))
    export.declare(commands.add_parser("export", help="write a trained model as an ONNX file"))
    verify.declare(commands.add_parser("verify", help="compare a job on 1 rank and on N"))
    explain.declare(commands.add_parser("explain", help="print the plan of a job's training step"))
    launch.declare(commands.add_parser("launch", help="run a command on many ranks and hosts"))
    doctor.declare(commands.add_parser("doctor", help="check the MPI, BLAS, compiler and devices"))
    return run(parser, arguments)


def run(parser: Parser, arguments: Sequence[str] | None) -> int:
    """Carry out the command that the arguments choose, and turn its errors into one line."""
    try:
        options = parser.parse_args(arguments)
        return int(options.command(options))
    except KelpError as error:
        return _fail(f"error: {error}", BAD_USAGE if isinstance(error, UsageError) else FAILED)
    except MemoryError as error:
        return _fail(f"error: {limits.explained(error)}", FAILED)
    except BrokenPipeError:
        # Whoever read our output has gone, as `head` does. Python would try once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _fail("error: the output was closed.", FAILED)
    except OSError as error:
        return _fail(f"error: {error.filename or 'a file'}: {error.strerror or error}.", FAILED)
    except KeyboardInterrupt:
        return _fail("interrupted", shutdown.INTERRUPTED)


def _fail(message: str, status: int) -> int:
    def show(who: str) -> None:
        # A rank is named only where it may be to blame, as when one machine lacks a file.
        where = "" if who in ("every rank", "this process", "rank 0") else f" (on {who})"
        sys.stderr.write(f"kelpdist: {message}{where * (status == FAILED)}\n")

    shutdown.fail(show, status)
    return status
