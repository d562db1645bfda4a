"""Scalars, histograms, images and the graph, for TensorBoard. Rank 0 alone writes them."""

from kelpdist.summary.nodes import histogram, image, merge, merge_all, scalar
from kelpdist.summary.writer import FileWriter

__all__ = ["FileWriter", "histogram", "image", "merge", "merge_all", "scalar"]
