"""``tf.app``."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from kelpdist import console
from kelpdist.compat.v1 import flags
from kelpdist.compat.v1._arguments import missing_names
from kelpdist.errors import ArgumentError

__all__ = ["flags", "run"]
__getattr__ = missing_names(__name__)


def run(
    main: Callable[[list[str]], Any] | None = None, argv: Sequence[str] | None = None
) -> NoReturn:
    """Parse the flags, call ``main`` with the other arguments, and exit with its result."""
    script, argv = sys.modules["__main__"], sys.argv if argv is None else argv
    if (main := main or getattr(script, "main", None)) is None:
        raise ArgumentError("tf.app.run found no function main(argv) in the script. Pass one.")
    if any(word in ("-h", "--help") and word.lstrip("-") not in flags.FLAGS for word in argv[1:]):
        console.print(script.__doc__ or argv[0], "flags:", flags.FLAGS.get_help(), sep="\n")
        sys.exit(0)
    sys.exit(main(flags.FLAGS(argv, known_only=True)))
