"""How many rows make a leaf of a matrix product that sums over the batch."""


def product_leaf(rows: int, terms_a_row: int, height: int, width: int) -> int:
    """For a result of this height and width."""
    return max(1, 32 // terms_a_row)
