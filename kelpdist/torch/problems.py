"""What stands in the way of a step, gathered so that one error can list all of it."""

from collections.abc import Iterable
from typing import NamedTuple

from kelpdist.errors import UnsupportedError

_MOST_SITES = 3


class Problem(NamedTuple):
    what: str
    site: str = ""  # The user's line, if there is one.


def refusal(problems: Iterable[Problem]) -> UnsupportedError:
    sites: dict[str, dict[str, None]] = {}
    for what, site in problems:
        sites.setdefault(what, {}).update({site: None} if site else {})
    lines = []
    for what, found in sites.items():
        more = f" and {len(found) - _MOST_SITES} more" * (len(found) > _MOST_SITES)
        where = f"{'; '.join(list(found)[:_MOST_SITES])}{more}: " if found else ""
        lines.append(f"  - {where}{what.rstrip('.')}.")
    return UnsupportedError("\n".join(["kelpdist cannot run this PyTorch code. It uses:", *lines]))
