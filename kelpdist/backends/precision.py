"""The precision of products and convolutions. It is a back end's, and changes nothing in a plan."""

from typing import Literal, TypeAlias, get_args

import numpy as np

from kelpdist.backends.codegen import CONVOLUTION_ROLES
from kelpdist.compiler.plan import Call
from kelpdist.graph.dtypes import FLOAT32, Array

Precision: TypeAlias = Literal["float32", "bfloat16"]
PRECISIONS: tuple[str, ...] = get_args(Precision)
PRODUCTS = ("matmul", *CONVOLUTION_ROLES)


def rounds_operands(step: Call, precision: Precision) -> bool:
    node = step.node
    is_product = node.primitive.name in PRODUCTS and "unrounded" not in node.attrs
    return precision == "bfloat16" and is_product and node.dtype == FLOAT32


def rounded_to_bfloat16(values: Array) -> Array:
    """To the nearest even, as float32. A subnormal number becomes zero, and a NaN stays one."""
    bits = values.view(np.uint32)
    kept = np.where(bits & 0x7F800000, np.uint32(0xFFFF0000), np.uint32(0x80000000))
    nearest = (bits + (0x7FFF + (bits >> 16 & 1))) & kept
    return np.where(np.isnan(values), values, nearest.view(np.float32))
