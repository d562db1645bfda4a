"""Lays out the tree of ``block_tree.h``, in which a kernel's gradient is summed."""

from kelpdist.backends.codegen import ceiling
from kelpdist.graph.sum_tree import SumTree


class BlockTree:
    """A ``SumTree`` over ``units`` lines or tiles, whose leaves are halved to fit a ``block``."""

    def __init__(self, tree: SumTree, units: int, block: int) -> None:
        self._units, self._row, self._block = units, units // tree.rows, block
        self._leaf = tree.leaf * self._row
        # For each level, the different sizes of its nodes. There are only a few.
        self._levels = [{units}]
        while below := {half for node in self._levels[-1] for half in self._halves(node)}:
            self._levels.append(below)

    def _halves(self, units: int) -> tuple[int, ...]:
        if units <= min(self._leaf, self._block):
            return ()
        unit = self._row if units > self._leaf else 1
        first = ceiling(units // unit, 2) * unit
        return first, units - first

    @property
    def largest_block(self) -> int:
        return max(node for level in self._levels for node in level if not self._halves(node))

    def subtrees(self, most: int) -> int:
        """The most that a cut across one level gives, up to ``most``."""
        full = next(n for n, level in enumerate(self._levels) if not all(map(self._halves, level)))
        return 1 << min(full, most.bit_length() - 1)

    def spare_gradients(self, subtrees: int) -> int:
        """How many the subtrees' stacks hold, besides the result."""
        return subtrees * self._height(subtrees) - 1

    def words(self, subtrees: int, elements: int, total: int, stacks: int) -> list[int]:
        """``BlockTree``, for a gradient of that many elements and these two addresses."""
        cut = subtrees.bit_length() - 1, self._height(subtrees)
        return [self._units, self._row, self._leaf, self._block, *cut, elements, total, stacks]

    def _height(self, subtrees: int) -> int:
        return len(self._levels) + 1 - subtrees.bit_length()
