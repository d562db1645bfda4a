"""The two ways in which ranks exchange values inside a step. Only placement makes these nodes.

A node's ``ticket`` is the same on every rank, and decides its place in a packed message.
"""

from kelpdist.graph.primitive import Primitive

# The elementwise sum of every rank's operand.
all_sum_p = Primitive("all_sum", shape=lambda x, ticket: x.shape)
# Every rank's operand, stacked in rank order along a new first axis.
all_gather_p = Primitive("all_gather", shape=lambda x, size, ticket: (size, *x.sizes))

COLLECTIVES = (all_sum_p, all_gather_p)
