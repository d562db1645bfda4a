"""The three ways in which ranks exchange values inside a step. Only placement makes these nodes.

A node's ``ticket`` is the same on every rank, and decides its place in a packed message.
"""

from kelpdist.graph.primitive import Primitive

# The elementwise sum of every rank's operand.
all_sum_p = Primitive("all_sum", shape=lambda x, ticket: x.shape)
# Every rank's operand, stacked in rank order along a new first axis.
all_gather_p = Primitive("all_gather", shape=lambda x, size, ticket: (size, *x.sizes))
# Sends `counts[r]` of the rows to rank r, one piece after another; or if there is just one count,
# that many to all. The result is what arrives, in rank order. Integers are padded with -1.
trade_p = Primitive("trade", shape=lambda rows, counts, room, ticket: (room, *rows.sizes[1:]))

COLLECTIVES = (all_sum_p, all_gather_p, trade_p)
