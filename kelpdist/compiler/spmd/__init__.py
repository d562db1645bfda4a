"""SPMD partitioning: from the whole batch's computation to one rank's, with its collectives."""
