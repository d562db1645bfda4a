"""``python -m kelpdist.train``, which is the same as ``kelpdist train``."""

import sys

from kelpdist.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
