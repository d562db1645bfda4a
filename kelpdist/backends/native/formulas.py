"""Writes the C loop for a formula: one pass over the elements, or several over each row."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from kelpdist.backends.codegen import c_expression, c_type, limit
from kelpdist.backends.native.launch import kernel_file
from kelpdist.backends.native.reductions import row_function
from kelpdist.compiler.plan import CHEAP_OPS, Formula


@functools.lru_cache(maxsize=4096)
def loop_source(formula: Formula, indices: tuple[str, ...], tables: tuple[bool, ...] = ()) -> str:
    """``indices`` has each input's and output's index within a row."""
    if formula.by_rows:
        return _RowLoop(formula, indices).source()
    return _ElementLoop(formula, indices).source(tables)


class _Loop:
    """Value number k is ``vk``. Operand k is an input or an output, and its row is ``rowk``."""

    def __init__(self, formula: Formula, indices: Sequence[str]) -> None:
        self.indices = indices
        self.inputs = range(len(formula.inputs))
        self.instructions = dict(enumerate(formula.instructions, len(self.inputs)))
        self.outputs = dict(enumerate(formula.outputs, len(self.inputs)))  # Operand to value.
        self.types = [
            *map(c_type, formula.inputs),
            *(c_type(x.dtype) for x in formula.instructions),
        ]

    def pointer(self, k: int) -> str:
        return f"const {self.types[k]}" if k in self.inputs else self.types[self.outputs[k]]

    def per_plane(self) -> Iterable[str]:
        for k, index in enumerate(self.indices):
            yield f"{self.pointer(k)} *plane{k} = PLANE({self.pointer(k)}, args + 3, {k}, plane);"
            yield f"const word down{k} = DOWN(args + 3, {k});"
            if "across" in index:
                yield f"const word across{k} = ACROSS(args + 3, {k});"

    def row(self, k: int, number: str = "row") -> str:
        return f"{self.pointer(k)} *row{k} = plane{k} + {number} * down{k};"

    def define(self, value: int, text: str = "") -> str:
        return f"const {self.types[value]} v{value} = {text or self._expression(value)};"

    def store(self, k: int) -> str:
        return f"row{k}[{self.indices[k]}] = v{self.outputs[k]};"

    def _expression(self, value: int) -> str:
        if value in self.inputs:
            return f"row{value}[{self.indices[value]}]"
        instruction = self.instructions[value]
        operands, dtype = instruction.operands, instruction.dtype
        is_cast_to_integer = instruction.primitive.name == "cast" and dtype.kind != "f"
        if is_cast_to_integer and self.types[operands[0]] in ("float", "double"):
            limits = f"{limit(dtype, highest=False)}, {limit(dtype, highest=True)}"
            return f"SATURATED({c_type(dtype)}, v{operands[0]}, {limits})"
        return c_expression(instruction, [f"v{at}" for at in operands])


class _ElementLoop(_Loop):
    def source(self, tables: Sequence[bool]) -> str:
        per_row: list[str] = []
        per_element: list[str] = []
        for k, index in enumerate(self.indices):
            is_table = bool(tables) and tables[k]
            per_row.append(self.row(k, "id" if is_table else "row"))
            if is_table and k in self.inputs:
                ahead = f"plane{k} + ahead * down{k}"
                per_row.append(f"prefetch_row({ahead}, columns * sizeof *row{k});")
            if k in self.inputs:
                (per_row if index == "0" else per_element).append(self.define(k))
        per_element += [*map(self.define, self.instructions), *map(self.store, self.outputs)]
        places = {"PER_PLANE": self.per_plane(), "PER_ROW": per_row, "PER_ELEMENT": per_element}
        return _filled("map_rows.c" if tables else "map.c", places)


class _RowLoop(_Loop):
    """A value is computed by the first pass that needs it, and is ``keptk`` if others do too."""

    def __init__(self, formula: Formula, indices: Sequence[str]) -> None:
        super().__init__(formula, indices)
        # The values that are the same all along a row.
        self.of_rows = {k for k in self.inputs if indices[k] == "0"}
        # How many reductions lead up to a value, one after another.
        self.depth = dict.fromkeys(self.inputs, 0)
        self.terms: dict[int, int] = {}  # What each reduction reduces.
        for value, each in self.instructions.items():
            if each.primitive.expression is None:
                (self.terms[value],) = each.operands
            if value in self.terms or self.of_rows.issuperset(each.operands):
                self.of_rows.add(value)
            self.depth[value] = max(self.depth[x] for x in each.operands) + (value in self.terms)

    def source(self) -> str:
        last = max(self.depth.values())
        stores = [k for k in self.outputs if self.indices[k] != "0"]
        reduced = [
            [x for x in self.terms if self.depth[x] == depth + 1] for depth in range(last + 1)
        ]
        # Reductions read whole rows: those of an input, or else of a temporary.
        spread = [[self.terms[x] for x in each if not self._in_place(x)] for each in reduced]
        wanted = [*spread[:-1], [self.outputs[k] for k in stores]]

        passes: list[list[int]] = []
        first_pass: dict[int, int] = {}  # Of the values that are not worth computing twice.
        for depth, values in enumerate(wanted):
            passes.append(self._needed(values, first_pass))
            for x in passes[-1]:
                if x in spread[depth] or not self._is_at_hand(x):
                    first_pass.setdefault(x, depth)
        kept = {x for at, each in enumerate(passes) for x in each if first_pass.get(x, at) < at}
        kept.update(*spread)

        lines: list[str] = []
        for depth, values in enumerate(passes):
            earlier = {x for x in kept if first_pass[x] < depth}
            new = [x for x in sorted(kept) if first_pass[x] == depth]
            lines += self._once_a_row(depth)
            lines += self._pass(values, earlier, new, stores if depth == last else [])
            lines += map(self._reduce, reduced[depth])
        columns = [k for k in self.outputs if k not in stores]
        lines += _each_row(
            [f"plane{k}[row * down{k}] = of_row{self.outputs[k]}[r];" for k in columns]
        )

        aligned = "__attribute__((aligned(64)))"
        arrays = [f"{self.types[x]} kept{x}[together * columns] {aligned};" for x in sorted(kept)]
        arrays += [f"{self.types[x]} of_row{x}[MOST_ROWS];" for x in sorted(self.of_rows)]
        places = {"TEMPORARIES": arrays, "PER_PLANE": self.per_plane(), "PASSES": lines}
        functions = dict(map(self._function, self.terms)).values()
        return "".join([*functions, _filled("map_by_rows.c", places)])

    def _in_place(self, reduction: int) -> bool:
        terms = self.terms[reduction]
        return terms in self.inputs and self.indices[terms] == "column"

    def _is_at_hand(self, value: int, ops: int = 2) -> bool:
        """Whether so many cheap ops make it from the inputs, which is faster than to keep it."""
        if value in self.inputs or value in self.of_rows:
            return True
        primitive, operands, *_ = self.instructions[value]
        is_cheap = ops > 0 and primitive.name in CHEAP_OPS
        return is_cheap and all(self._is_at_hand(x, ops - 1) for x in operands)

    def _needed(self, wanted: Iterable[int], computed: Collection[int]) -> list[int]:
        """The values that a pass must compute or load, in order."""
        needed = set(wanted)
        for value, instruction in reversed(self.instructions.items()):
            if value in needed and value not in computed and value not in self.of_rows:
                needed.update(instruction.operands)
        return sorted(needed)

    def _once_a_row(self, depth: int) -> list[str]:
        new = [x for x in sorted(self.of_rows) if self.depth[x] == depth and x not in self.terms]
        read = {x for at in new if at not in self.inputs for x in self.instructions[at].operands}
        lines = [self.define(x, f"of_row{x}[r]") for x in sorted(read.difference(new))]
        lines += [self.row(x) for x in new if x in self.inputs]
        return _each_row([*lines, *map(self.define, new), *(f"of_row{x}[r] = v{x};" for x in new)])

    def _pass(
        self, values: list[int], ready: Collection[int], keep: list[int], stores: list[int]
    ) -> list[str]:
        before, within = [self.row(k) for k in stores], []
        for x in values:
            if x in self.of_rows:
                before.append(self.define(x, f"of_row{x}[r]"))
            elif x in ready:
                within.append(self.define(x, f"kept{x}[r * columns + column]"))
            else:
                before += [self.row(x)] if x in self.inputs else []
                within.append(self.define(x))
        writes = [
            *(f"kept{x}[r * columns + column] = v{x};" for x in keep),
            *map(self.store, stores),
        ]
        if not writes:
            return []
        loop = _block("for (word column = 0; column < columns; column++)", [*within, *writes])
        return _each_row([*before, "INDEPENDENT", *loop])

    def _reduce(self, value: int) -> str:
        x, (name, _) = self.terms[value], self._function(value)
        start, down = f"kept{x}", "columns"
        if self._in_place(value):
            start, down = f"plane{x} + first * down{x}", f"down{x}"
        return f"{name}({start}, count, {down}, columns, of_row{value});"

    def _function(self, value: int) -> tuple[str, str]:
        return row_function(self.instructions[value].primitive.name, self.instructions[value].dtype)


def _each_row(body: list[str]) -> list[str]:
    return _block("for (word r = 0, row = first; r < count; r++, row++)", body) if body else []


def _block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in body), "}"]


def _filled(template: str, places: Mapping[str, Iterable[str]]) -> str:
    source = kernel_file(template)
    for marker, lines in places.items():
        indent = source.partition(marker)[0].rpartition("\n")[2]
        source = source.replace(marker, f"\n{indent}".join(lines))
    return source
