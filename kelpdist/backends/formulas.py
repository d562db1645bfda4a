"""Writes a formula as statements of C. Each back end has a dialect, and its own loops around it."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from kelpdist.backends.codegen import c_type, limit
from kelpdist.compiler.plan import Formula


class Statements:
    """Value number k is ``vk``. The operands are numbered too: the inputs, and then the outputs."""

    def __init__(self, formula: Formula) -> None:
        self.inputs = range(len(formula.inputs))
        self.instructions = dict(enumerate(formula.instructions, len(self.inputs)))
        self.outputs = dict(enumerate(formula.outputs, len(self.inputs)))  # Operand to value.
        self.dtypes = [*formula.inputs, *(each.dtype for each in formula.instructions)]
        self.types = [*map(c_type, self.dtypes)]

    def define(self, value: int, text: str = "") -> str:
        return f"const {self.types[value]} v{value} = {text or self.expression(value)};"

    def expression(self, value: int) -> str:
        primitive, operands, dtype, _ = self.instructions[value]
        is_cast_to_integer = primitive.name == "cast" and dtype.kind != "f"
        if is_cast_to_integer and self.dtypes[operands[0]].kind == "f":
            limits = f"{limit(dtype, highest=False)}, {limit(dtype, highest=True)}"
            return f"SATURATED({c_type(dtype)}, v{operands[0]}, {limits})"
        assert primitive.expression is not None
        return primitive.expression.format(*(f"v{at}" for at in operands), type=c_type(dtype))


class RowPasses:
    """For a formula that reduces its rows: which pass over a row can compute which value.

    ``indices`` has each operand's index within a row.
    """

    def __init__(self, formula: Formula, indices: Sequence[str]) -> None:
        inputs = range(len(formula.inputs))
        self._instructions = dict(enumerate(formula.instructions, len(inputs)))
        # The values that are the same all along a row.
        self.of_rows = {k for k in inputs if indices[k] == "0"}
        # How many reductions lead up to a value, one after another.
        self.depth = dict.fromkeys(inputs, 0)
        self.terms: dict[int, int] = {}  # What each reduction reduces.
        for value, each in self._instructions.items():
            if each.primitive.expression is None:
                (self.terms[value],) = each.operands
            if value in self.terms or self.of_rows.issuperset(each.operands):
                self.of_rows.add(value)
            self.depth[value] = max(self.depth[x] for x in each.operands) + (value in self.terms)

    @property
    def reduced(self) -> list[list[int]]:
        """For each pass, the reductions that it completes. The last one only writes results."""
        passes = range(max(self.depth.values()) + 1)
        return [[x for x in self.terms if self.depth[x] == at + 1] for at in passes]

    def once_a_row(self, depth: int) -> list[int]:
        """The values to compute or load ahead of a pass."""
        return [x for x in sorted(self.of_rows) if self.depth[x] == depth and x not in self.terms]

    def needed(self, wanted: Iterable[int], computed: Collection[int] = ()) -> list[int]:
        """The values that a pass must compute or load, in order."""
        needed = set(wanted)
        for value, instruction in reversed(self._instructions.items()):
            if value in needed and value not in computed and value not in self.of_rows:
                needed.update(instruction.operands)
        return sorted(needed)


def block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in body), "}"]


def filled(source: str, places: Mapping[str, Iterable[str]]) -> str:
    """With these lines in place of each marker."""
    for marker, lines in places.items():
        indent = source.partition(marker)[0].rpartition("\n")[2]
        source = source.replace(marker, f"\n{indent}".join(lines))
    return source
