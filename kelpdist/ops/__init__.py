"""The ops. Each adds a node to the graph and returns its tensor; a session computes the values.

There is one file a family. The ops have TensorFlow 1's names, and the elementwise ones broadcast
as in numpy.
"""

from kelpdist.graph.tensor import OPERATORS
from kelpdist.ops import fft
from kelpdist.ops.angles import atan2
from kelpdist.ops.arithmetic import (
    abs,
    add,
    add_n,
    ceil,
    clip_by_value,
    divide,
    floor,
    floordiv,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    pow,
    reciprocal,
    relu,
    round,
    rsqrt,
    sign,
    sqrt,
    square,
    squared_difference,
    subtract,
)
from kelpdist.ops.attention import dot_product_attention
from kelpdist.ops.broadcasting import (
    broadcast_like,
    broadcast_to,
    eye,
    fill,
    ones,
    ones_like,
    range,
    zeros,
    zeros_like,
)
from kelpdist.ops.contraction import einsum, tensordot
from kelpdist.ops.convolution import conv2d, conv2d_transpose
from kelpdist.ops.convolution3d import conv3d, conv3d_transpose
from kelpdist.ops.cumulative import cumsum
from kelpdist.ops.effects import group, no_op, report
from kelpdist.ops.equality import compare
from kelpdist.ops.gathering import one_hot, pick
from kelpdist.ops.identity import (
    ensure_same_shape,
    ensure_shape,
    identity,
    named,
    set_shape,
    stop_gradient,
)
from kelpdist.ops.indexing import index, reverse, slice
from kelpdist.ops.joining import concat, roll, split, stack, tile, unstack
from kelpdist.ops.linalg import matmul, norm
from kelpdist.ops.logic import (
    cast,
    equal,
    greater,
    greater_equal,
    is_finite,
    is_nan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
    where,
)
from kelpdist.ops.lookups import gather, gather_nd, scatter_nd
from kelpdist.ops.masks import sequence_mask, tril, triu
from kelpdist.ops.padding import pad
from kelpdist.ops.pooling import avg_pool, avg_pool3d, max_pool, max_pool3d
from kelpdist.ops.random import random_categorical, random_normal, random_uniform, truncated_normal
from kelpdist.ops.reductions import (
    argmax,
    argmin,
    count,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    size,
    sum_like,
)
from kelpdist.ops.reshaping import (
    expand_dims,
    matrix_transpose,
    merge_axes,
    reshape,
    reshape_like,
    squeeze,
    transpose,
)
from kelpdist.ops.rollouts import scan
from kelpdist.ops.segments import unsorted_segment_max, unsorted_segment_mean, unsorted_segment_sum
from kelpdist.ops.solving import cholesky, matrix_determinant, matrix_inverse, matrix_solve
from kelpdist.ops.sorting import argsort, sort, top_k
from kelpdist.ops.sources import (
    constant,
    convert_to_tensor,
    convert_together,
    placeholder,
    placeholder_with_default,
)
from kelpdist.ops.static import shape
from kelpdist.ops.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    log,
    log1p,
    sigmoid,
    sin,
    sinh,
    softplus,
    tan,
    tanh,
)
from kelpdist.ops.variables import (
    Variable,
    assign,
    assign_add,
    assign_sub,
    global_variables,
    global_variables_initializer,
    trainable_variables,
    variables_initializer,
)

# Gives tensors their operators. It also holds the few ops that files of this package use
# before those are defined.
OPERATORS.update(
    abs=abs,
    add=add,
    cast=cast,
    compare=compare,
    divide=divide,
    floordiv=floordiv,
    greater=greater,
    greater_equal=greater_equal,
    index=index,
    less=less,
    less_equal=less_equal,
    logical_and=logical_and,
    logical_not=logical_not,
    logical_or=logical_or,
    matmul=matmul,
    mod=mod,
    multiply=multiply,
    negative=negative,
    pow=pow,
    reduce_mean=reduce_mean,
    reduce_sum=reduce_sum,
    reshape=reshape,
    set_shape=set_shape,
    stack=stack,
    subtract=subtract,
    sum_like=sum_like,
    transpose=transpose,
)
