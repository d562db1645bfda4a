"""The race between kelpdist and its peers: ``python -m benchmarks.race``."""
