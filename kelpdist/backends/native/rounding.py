"""Which variant of ``bfloat16.h`` a product or a convolution is built with."""

import ctypes
import functools
import os
from typing import NamedTuple

from kelpdist import checks, console
from kelpdist.backends.native.launch import template
from kelpdist.backends.native.toolchain import Toolchain
from kelpdist.graph.dtypes import FLOAT32, DType

AMX_INSTRUCTIONS, AMX_MODEL = 1, 2


class Rounding(NamedTuple):
    """Whether operands are rounded to ``bfloat16``, and multiplied in ``pairs`` by AVX512-BF16.

    Pairs change no bit, so each rank, and each kernel, may use them or not. With ``amx``, which
    is one of the values in ``amx.h``, matrix products have other bits.
    """

    bfloat16: bool = False
    pairs: bool = False
    amx: int = 0

    def of(self, dtype: DType, can_pair: bool = True) -> "Rounding":
        return Rounding(self.bfloat16, self.pairs and can_pair) if dtype == FLOAT32 else Rounding()

    def product_macros(self, dtype: DType) -> dict[str, str]:
        if self.amx and dtype == FLOAT32:
            return Rounding(bfloat16=True, pairs=True).macros | {"AMX": str(self.amx)}
        return self.of(dtype).macros

    @property
    def macros(self) -> dict[str, str]:
        return {"BFLOAT16": f"{self.bfloat16:d}", "PAIRS": f"{self.pairs:d}"}


def pairs_are_faster(toolchain: Toolchain) -> bool:
    return bool(_probe("bfloat16_probe", toolchain))


def chosen_amx(toolchain: Toolchain) -> int:
    """Off unless asked for, since this code has only ever run on the model of the instructions."""
    if checks.among("KELPDIST_AMX", os.environ.get("KELPDIST_AMX") or "0", ("0", "1")) == "0":
        return 0
    found = _probe("amx_probe", toolchain)
    if not found:
        console.notice_once("KELPDIST_AMX is set, but this machine can neither run nor emulate it.")
    elif found == AMX_MODEL:
        console.notice_once(
            "KELPDIST_AMX is set, but AMX is missing here or fails its test, so products are "
            "emulated, which is slow. Unset it, unless the job's other processors have AMX."
        )
    return found


@functools.cache
def _probe(name: str, toolchain: Toolchain) -> int:
    (probe,) = toolchain.addresses([template(name, T="float")])
    return int(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(probe)(None))
