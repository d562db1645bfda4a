"""Gives every sum one order of its terms, which follows from global shapes alone."""
