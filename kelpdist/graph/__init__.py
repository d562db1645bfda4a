"""Nodes, the primitive record, names, shapes and traversal. Nothing here knows a particular op."""
