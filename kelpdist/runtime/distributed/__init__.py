"""Runs a step on several ranks, and keeps their calls and their data in agreement."""
