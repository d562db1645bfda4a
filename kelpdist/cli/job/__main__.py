"""How ``kelpdist verify`` starts a trial."""

import sys

from kelpdist.cli import parsing, run
from kelpdist.cli.job import trial

if __name__ == "__main__":
    trial.declare(parser := parsing.Parser(prog="kelpdist verify"))
    sys.exit(run(parser, None))
