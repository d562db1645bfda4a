"""What a run has to say beside its results: the user's prints, and warnings left in the graph."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from kelpdist import console
from kelpdist.graph.graph import Graph
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.debugging import debug_print_p, loose_prints


class Prints:
    """The step returns ``tensors`` after its own results."""

    def __init__(self, nodes: Iterable[Tensor]) -> None:
        found = ((x.attrs["message"], x.inputs[-1]) for x in nodes if x.primitive is debug_print_p)
        wanted = dict.fromkeys(found)
        self._messages = [message for message, _ in wanted]
        self.tensors = [tensor for _, tensor in wanted]

    def show(self, arrays: Sequence[Any]) -> None:
        for message, array in zip(self._messages, arrays, strict=True):
            text = str(np.asarray(array))
            console.print(f"{message}:", text, sep="\n" if "\n" in text else " ")


def warn_before_run(graph: Graph, nodes: Collection[Tensor], updated: Collection[Tensor]) -> None:
    if loose := set(loose_prints(graph)):
        loose_prints(graph).clear()
        used = {*nodes, *(x for node in graph.tensors.values() for x in node.inputs)}
        for site in sorted({node.site for node in loose - used}):
            console.warn(
                "Nothing uses the result of this debug_print, so it prints only in a run that "
                "fetches it. Write x = kd.debug_print(x, ...), and go on with x.",
                site,
            )
    for variables, text in graph.collections.get("warnings on training", ()):
        if any(variable in updated for variable in variables):
            console.warn_once(text, user_site(), about=graph)
