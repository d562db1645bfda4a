"""Data-parallel training in which the number of ranks changes no bit of the result.

Every name exported here is a lasting promise. Importing the package never starts MPI.
"""

from kelpdist import data, errors, layers, metrics, onnx, optimizers, summary, utils

# It is not in `__all__`, so that `from kelpdist import *` does not hide PyTorch itself.
from kelpdist import torch as torch
from kelpdist.autodiff import gradients
from kelpdist.checkpoint.saver import Saver, latest_checkpoint
from kelpdist.comm import rank, size
from kelpdist.comm.watchdog import set_timeout
from kelpdist.console import print
from kelpdist.graph.graph import Graph, get_default_graph, name_scope, reset_default_graph, set_seed
from kelpdist.graph.tensor import Tensor
from kelpdist.jacobians import batch_jacobian, jacobian
from kelpdist.launcher.function import launch
from kelpdist.layers import Input
from kelpdist.layers.recomputing import recompute
from kelpdist.nn import activations, initializers, losses, regularizers
from kelpdist.nn.noise import dropout
from kelpdist.ops import (
    Variable,
    abs,
    acos,
    acosh,
    add,
    add_n,
    argmax,
    argmin,
    argsort,
    asin,
    asinh,
    assign,
    assign_add,
    assign_sub,
    atan,
    atan2,
    atanh,
    avg_pool,
    avg_pool3d,
    broadcast_to,
    cast,
    ceil,
    cholesky,
    clip_by_value,
    concat,
    constant,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    convert_to_tensor,
    cos,
    cosh,
    cumsum,
    divide,
    dot_product_attention,
    einsum,
    ensure_shape,
    equal,
    erf,
    exp,
    expand_dims,
    expm1,
    eye,
    fft,
    fill,
    floor,
    floordiv,
    gather,
    gather_nd,
    global_variables,
    global_variables_initializer,
    greater,
    greater_equal,
    group,
    identity,
    is_finite,
    is_nan,
    less,
    less_equal,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    matmul,
    matrix_determinant,
    matrix_inverse,
    matrix_solve,
    matrix_transpose,
    max_pool,
    max_pool3d,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    no_op,
    norm,
    not_equal,
    one_hot,
    ones,
    ones_like,
    pad,
    placeholder,
    placeholder_with_default,
    pow,
    random_categorical,
    random_normal,
    random_uniform,
    range,
    reciprocal,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    reshape,
    reverse,
    roll,
    round,
    rsqrt,
    scan,
    scatter_nd,
    sequence_mask,
    shape,
    sigmoid,
    sign,
    sin,
    sinh,
    slice,
    sort,
    split,
    sqrt,
    square,
    squared_difference,
    squeeze,
    stack,
    stop_gradient,
    subtract,
    tan,
    tanh,
    tensordot,
    tile,
    top_k,
    trainable_variables,
    transpose,
    tril,
    triu,
    truncated_normal,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_sum,
    unstack,
    variables_initializer,
    where,
    zeros,
    zeros_like,
)
from kelpdist.ops.custom import custom_gradient
from kelpdist.ops.debugging import debug_print
from kelpdist.optimizers.clipping import clip_by_global_norm, clip_by_norm, global_norm
from kelpdist.runtime.distributed.local_rows import local
from kelpdist.runtime.faults.shutdown import watch_over_job as _watch_over_job
from kelpdist.runtime.session import Session
from kelpdist.training import callbacks
from kelpdist.training.fingerprinting import fingerprint
from kelpdist.training.gradient_check import check_gradients
from kelpdist.training.model import Model
from kelpdist.training.saving import load_model
from kelpdist.training.sequential import Sequential
from kelpdist.training.sweeping import sweep
from kelpdist.version import __version__

# fmt: off
__all__ = [
    "Graph", "Input", "Model", "Saver", "Sequential", "Session", "Tensor", "Variable",
    "__version__", "abs", "acos", "acosh", "activations", "add", "add_n", "argmax", "argmin",
    "argsort", "asin", "asinh", "assign", "assign_add", "assign_sub", "atan", "atan2", "atanh",
    "avg_pool", "avg_pool3d", "batch_jacobian", "broadcast_to", "callbacks", "cast", "ceil",
    "check_gradients", "cholesky", "clip_by_global_norm", "clip_by_norm", "clip_by_value", "concat",
    "constant", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "convert_to_tensor",
    "cos", "cosh", "cumsum", "custom_gradient", "data", "debug_print", "divide",
    "dot_product_attention", "dropout", "einsum", "ensure_shape", "equal", "erf", "errors", "exp",
    "expand_dims", "expm1", "eye", "fft", "fill", "fingerprint", "floor", "floordiv", "gather",
    "gather_nd", "get_default_graph", "global_norm", "global_variables",
    "global_variables_initializer", "gradients", "greater", "greater_equal", "group", "identity",
    "initializers", "is_finite", "is_nan", "jacobian", "latest_checkpoint", "launch", "layers",
    "less", "less_equal", "load_model", "local", "log", "log1p", "logical_and", "logical_not",
    "logical_or", "losses", "matmul", "matrix_determinant", "matrix_inverse", "matrix_solve",
    "matrix_transpose", "max_pool", "max_pool3d", "maximum", "metrics", "minimum", "mod",
    "multiply", "name_scope", "negative", "no_op", "norm", "not_equal", "one_hot", "ones",
    "ones_like", "onnx", "optimizers", "pad", "placeholder", "placeholder_with_default", "pow",
    "print", "random_categorical", "random_normal", "random_uniform", "range", "rank", "reciprocal",
    "recompute", "reduce_all", "reduce_any", "reduce_logsumexp", "reduce_max", "reduce_mean",
    "reduce_min", "reduce_prod", "reduce_sum", "regularizers", "reset_default_graph", "reshape",
    "reverse", "roll", "round", "rsqrt", "scan", "scatter_nd", "sequence_mask", "set_seed",
    "set_timeout", "shape", "sigmoid", "sign", "sin", "sinh", "size", "slice", "sort", "split",
    "sqrt", "square", "squared_difference", "squeeze", "stack", "stop_gradient", "subtract",
    "summary", "sweep", "tan", "tanh", "tensordot", "tile", "top_k", "trainable_variables",
    "transpose", "tril", "triu", "truncated_normal", "unsorted_segment_max",
    "unsorted_segment_mean", "unsorted_segment_sum", "unstack", "utils", "variables_initializer",
    "where", "zeros", "zeros_like",
]
# fmt: on

_watch_over_job()
