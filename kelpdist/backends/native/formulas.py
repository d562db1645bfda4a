"""Writes the C loop for a formula: one pass over the elements, or several over each row."""

import functools
from collections.abc import Collection, Iterable, Sequence

from kelpdist.backends.formulas import RowPasses, Statements, block, filled
from kelpdist.backends.native.launch import kernel_file
from kelpdist.backends.native.reductions import row_function
from kelpdist.compiler.plan import CHEAP_OPS, Formula


@functools.lru_cache(maxsize=4096)
def loop_source(formula: Formula, indices: tuple[str, ...], tables: tuple[bool, ...] = ()) -> str:
    """``indices`` has each input's and output's index within a row."""
    if formula.by_rows:
        return _RowLoop(formula, indices).source()
    return _ElementLoop(formula, indices).source(tables)


class _Loop(Statements):
    """The row of operand k is ``rowk``."""

    def __init__(self, formula: Formula, indices: Sequence[str]) -> None:
        super().__init__(formula)
        self.indices = indices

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

    def store(self, k: int) -> str:
        return f"row{k}[{self.indices[k]}] = v{self.outputs[k]};"

    def expression(self, value: int) -> str:
        if value in self.inputs:
            return f"row{value}[{self.indices[value]}]"
        return super().expression(value)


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
        return filled(kernel_file("map_rows.c" if tables else "map.c"), places)


class _RowLoop(_Loop):
    """A value is computed by the first pass that needs it, and is ``keptk`` if others do too."""

    def __init__(self, formula: Formula, indices: Sequence[str]) -> None:
        super().__init__(formula, indices)
        self.passes = RowPasses(formula, indices)
        self.of_rows, self.terms = self.passes.of_rows, self.passes.terms

    def source(self) -> str:
        reduced = self.passes.reduced
        last = len(reduced) - 1
        stores = [k for k in self.outputs if self.indices[k] != "0"]
        # Reductions read whole rows: those of an input, or else of a temporary.
        spread = [[self.terms[x] for x in each if not self._in_place(x)] for each in reduced]
        wanted = [*spread[:-1], [self.outputs[k] for k in stores]]

        passes: list[list[int]] = []
        first_pass: dict[int, int] = {}  # Of the values that are not worth computing twice.
        for depth, values in enumerate(wanted):
            passes.append(self.passes.needed(values, first_pass))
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
        return "".join([*functions, filled(kernel_file("map_by_rows.c"), places)])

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

    def _once_a_row(self, depth: int) -> list[str]:
        new = self.passes.once_a_row(depth)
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
        loop = block("for (word column = 0; column < columns; column++)", [*within, *writes])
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
    return block("for (word r = 0, row = first; r < count; r++, row++)", body) if body else []
