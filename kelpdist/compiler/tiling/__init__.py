"""Cuts large steps into blocks of rows, for the processor's caches and its threads."""
