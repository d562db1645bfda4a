"""What kelpdist raises. Each message names the cause and the fix."""


class KelpError(Exception):
    """Base of every error that bad input or a bad set-up can cause."""


class ArgumentError(KelpError, ValueError):
    """An argument, a flag or a setting has a value that makes no sense."""


class ShapeError(KelpError, ValueError):
    """Shapes do not fit together."""


class DTypeError(KelpError, TypeError):
    """Number types do not fit together, or an op does not take the type it was given."""


class GraphError(KelpError, ValueError):
    """The graph cannot do what was asked of it."""


class FeedError(KelpError, ValueError):
    """A feed is missing, or does not fit the tensor it is meant for."""


class OutOfRangeError(KelpError, ValueError):
    """A label or an index lies outside the range it selects from, or a matrix has no inverse."""


class NonFiniteError(KelpError, ArithmeticError):
    """A loss or a gradient is NaN or infinite."""


class PlacementError(KelpError):
    """Under ``strict=True``, an op cannot be sharded over the ranks."""


class RankError(KelpError):
    """The ranks of a job cannot start, or disagree about what to do next."""


class DeviceError(KelpError):
    """A device is unknown or cannot be used."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The machine, or the job's share of it, has too little memory."""


class DataError(KelpError):
    """A data set is missing, damaged or malformed."""


class CheckpointError(KelpError):
    """A saved model or checkpoint cannot be written, is damaged, or does not fit."""


class UnsupportedError(KelpError):
    """The request is understood, but kelpdist does not implement it."""


class TrialError(KelpError):
    """A trial of ``kd.sweep`` failed.

    Args:
        message: Names the trial and its error.
        traceback: The text of the trial's traceback.
    """

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


class KelpWarning(UserWarning):
    """The result is right, but something deserves a look."""
