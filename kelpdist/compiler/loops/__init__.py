"""Keeps a scan as a loop, so that planning takes no longer for more steps."""
