"""Which variant of ``bfloat16.h`` a product or a convolution is built with."""

import ctypes
import functools
from typing import NamedTuple

from kelpdist.backends.native.launch import template
from kelpdist.backends.native.toolchain import Toolchain
from kelpdist.graph.dtypes import FLOAT32, DType


class Rounding(NamedTuple):
    """Whether operands are rounded to ``bfloat16``, and multiplied in ``pairs`` by AVX512-BF16.

    Pairs change no bit, so each rank, and each kernel, may use them or not.
    """

    bfloat16: bool = False
    pairs: bool = False

    def of(self, dtype: DType, can_pair: bool = True) -> "Rounding":
        return Rounding(self.bfloat16, self.pairs and can_pair) if dtype == FLOAT32 else Rounding()

    @property
    def macros(self) -> dict[str, str]:
        return {"BFLOAT16": f"{self.bfloat16:d}", "PAIRS": f"{self.pairs:d}"}


@functools.cache
def pairs_are_faster(toolchain: Toolchain) -> bool:
    (probe,) = toolchain.addresses([template("bfloat16_probe", T="float")])
    return bool(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(probe)(None))
