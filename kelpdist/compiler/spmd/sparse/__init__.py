"""Gradients of table look-ups, kept as ids and rows instead of whole tables."""
