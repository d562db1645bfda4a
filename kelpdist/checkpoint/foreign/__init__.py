"""Weights that other frameworks wrote: read, matched by name, and brought into our layouts."""
