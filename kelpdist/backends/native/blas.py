"""Finds the matrix product of the BLAS that numpy has loaded, so that C can call it directly."""

import ctypes
import functools
import sys
from typing import NamedTuple

from kelpdist.graph.dtypes import DType

# The spellings of cblas_?gemm in numpy's wheels, Apple's Accelerate, and distributions' builds.
_SYMBOLS = {
    "scipy_cblas_{}gemm64_": "int64_t",
    "cblas_{}gemm64_": "int64_t",
    "cblas_{}gemm$NEWLAPACK$ILP64": "int64_t",
    "scipy_cblas_{}gemm": "int32_t",
    "cblas_{}gemm": "int32_t",
}


class Gemm(NamedTuple):
    address: int
    integer: str


@functools.cache
def find_gemm(dtype: DType) -> Gemm | None:
    """``None`` means that ``np.matmul`` has to do it, which costs a trip through Python."""
    letter = {"float32": "s", "float64": "d"}.get(dtype.name)
    if letter is None:
        return None
    # A look-up in numpy's extension also searches the libraries that it was linked with.
    library = ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__)
    for pattern, integer in _SYMBOLS.items():
        if function := getattr(library, pattern.format(letter), None):
            return Gemm(ctypes.cast(function, ctypes.c_void_p).value or 0, integer)
    return None
