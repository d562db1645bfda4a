"""Errors, exits and drift on one rank, and how the whole job learns of them."""
