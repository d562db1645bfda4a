"""Turns a user's tables, arrays and pictures into batches, and a model's outputs into answers.

To train::

    data = read_training(path, targets=["species"], ignore=[], task=None, validation=None,
                         split=0.2, seed=0, image_size=None, augment=[])
    data.report       # lines: how the file and each column were read, and what was left out
    data.fingerprint  # changes with the data, the split and the preparation
    model.fit(data.train.loader(128, shuffle=True), validation_data=data.validation.loader(500))
    text = data.preparation.to_json()

``data.validation`` is ``None`` with ``split=0``. ``task`` is one of ``TASKS``, ``image_size`` is
``(height, width)``, and ``augment`` holds any of ``AUGMENTATIONS``. ``numbers`` and ``categories``
name columns of a table to read as such, and ``as_written`` those in which each spelling is a label.
``split_by`` or ``split_time`` names a column by which to hold out whole groups, or the latest rows.
A folder of pictures is classified by its subfolders, unless the task is another.

To use the model::

    preparation = Preparation.from_json(text)
    examples = read_examples(path, preparation, targets=False)  # every row, in input order
    outputs = model.predict(examples.loader(500))
    preparation.decode(outputs)  # {column: array}: label names and probabilities, or own units

``Preparation`` has ``task``, ``kind`` (table, array or images), ``input_shape``, ``is_pictures``
(the shape is height, width, channels), ``in_unit_range`` (inputs lie from 0 to 1), ``outputs``
and ``targets``. The model has one output, of ``outputs`` values a row:

==============  =============================================  ================================
task            ``y`` in a batch                               the model's output
==============  =============================================  ================================
classification  int64 ``(N,)``; ``(N, k)`` for k > 1 targets   the targets' logits, side by side
regression      standardized float32 ``(N, k)``                the same
reconstruction  ``x``                                          the same
==============  =============================================  ================================

A built-in data set's is ``Preparation.of_pictures(input_shape, number_of_classes or 0)``.

A target that is a whole array is ``preparation.field``: ``y`` and the output are then that array,
flat and standardized, and ``Examples.targets`` is ``None``.

A ``Target`` has a ``name``, ``labels`` (empty for a number), and a ``width``: its share of the
output. ``preparation.restore(y)`` gives ``{name: array}`` of label names or original units.

``Examples`` has

- ``len()``, ``names`` (the pictures' file names, or else ``None``), and ``notices``: lines on
  unseen categories and the like, which ``data.report`` includes for training;
- ``loader(batch_size, shuffle=False, flat=False)``: batches ``(x, y)``, or ``(x,)`` where the
  file has no targets. ``flat`` makes each example a vector. Only the shuffled loader of
  ``data.train`` augments;
- ``inputs(positions, flat=False)``: those rows of ``x`` as a float32 array, never augmented;
- ``targets``: all of ``y``, or ``None`` (also for reconstruction). A missing or unseen label is
  -1, and a missing number NaN;
- ``labelled()``: the ``Examples`` whose targets are all known, to evaluate on. It raises a
  ``DataError`` if there are none, and keeps all rows for reconstruction.

Every rank makes the same calls, none of which communicates or prints. Bad files raise
``DataError``, and bad options ``ArgumentError``.
"""

from kelpdist.intake.examples import Examples
from kelpdist.intake.options import AUGMENTATIONS, TASKS
from kelpdist.intake.preparation import Preparation
from kelpdist.intake.reading import TrainingData, read_examples, read_training
from kelpdist.intake.targets import Target

__all__ = [
    "AUGMENTATIONS",
    "TASKS",
    "Examples",
    "Preparation",
    "Target",
    "TrainingData",
    "read_examples",
    "read_training",
]
