"""Which variables weight decay spares."""

import re
from collections.abc import Iterable

from kelpdist.errors import ArgumentError
from kelpdist.ops import Variable


class Spared:
    def __init__(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        variables = [var_list] if isinstance(var_list, Variable) else list(var_list or ())
        for each in variables:
            if not isinstance(each, Variable):
                raise ArgumentError(f"var_list holds variables, got {each!r}. Use var_names.")
        self._variables, self._patterns = set(variables), patterns("var_names", var_names)

    def __bool__(self) -> bool:
        return bool(self._variables or self._patterns)

    def __contains__(self, variable: Variable) -> bool:
        own_name = variable.name.rpartition("/")[2]
        return variable in self._variables or any(x.search(own_name) for x in self._patterns)


def patterns(argument: str, given: Iterable[str] | None) -> list[re.Pattern[str]]:
    try:
        return list(map(re.compile, [given] if isinstance(given, str) else given or ()))
    except (re.error, TypeError) as error:
        raise ArgumentError(f"{argument} holds regular expressions: {error}.") from None
