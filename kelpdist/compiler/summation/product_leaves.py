"""How many rows make a leaf of a matrix product that sums over the batch.

Each leaf costs the kernel one more addition for each element of the result. But the longer the
leaves, the sooner one straddles two ranks, and then its operands have to be sent.
"""

from kelpdist.graph import symbolic

# Leaves of this many terms add about 5% to a large product's time, and shorter ones far more.
_USUAL_TERMS = 32
# The kernel cuts a longer leaf into spans of this length, so it would save nothing.
_MOST_TERMS = 128
# With this many leaves, ranks seldom have to share one.
_ENOUGH_LEAVES = 64


@symbolic.opaque
def product_leaf(rows: int, terms_a_row: int, height: int, width: int) -> int:
    """For a result of this height and width, and a batch of ``rows`` on all ranks together."""
    # The operands of this many terms are half as large as the result.
    cheap_to_send = height * width // max(2 * (height + width), 1)
    terms_a_row = max(terms_a_row, 1)
    usual = min(round(_USUAL_TERMS / terms_a_row), cheap_to_send // terms_a_row)
    in_a_large_batch = min(rows // _ENOUGH_LEAVES, _MOST_TERMS // terms_a_row)
    return max(usual, in_a_large_batch, 1)
