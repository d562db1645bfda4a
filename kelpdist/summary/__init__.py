"""Scalars, histograms, images and the graph for TensorBoard, with TensorFlow 1's names.

The functions make summary nodes. Fetching one gives the bytes of a serialized ``Summary`` message
that covers the whole batch and is the same on every rank. A ``FileWriter`` writes it on rank 0.

A summary's tag is its node's name: ``name`` within the current name scope, numbered if it is taken
(``loss_1``). Characters other than letters, digits and ``_-./`` become ``_``.
"""

from kelpdist.summary.nodes import histogram, image, merge, merge_all, scalar
from kelpdist.summary.writer import FileWriter

__all__ = ["FileWriter", "histogram", "image", "merge", "merge_all", "scalar"]
