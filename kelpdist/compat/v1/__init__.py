"""TensorFlow 1's names, arguments and defaults: ``import kelpdist.compat.v1 as tf``.

An argument that only tunes TensorFlow's speed is accepted and ignored. One that would change the
result and is not supported raises ``UnsupportedError``.
"""

from kelpdist.compat.v1 import (
    app,
    compat,
    contrib,
    flags,
    gfile,
    initializers,
    layers,
    linalg,
    logging,
    losses,
    math,
    metrics,
    nn,
    random,
    summary,
    train,
)
from kelpdist.compat.v1._arguments import missing_names as _missing_names
from kelpdist.compat.v1._arrays import (
    concat,
    constant,
    convert_to_tensor,
    div,
    expand_dims,
    fill,
    gather,
    gather_nd,
    linspace,
    ones,
    ones_like,
    pad,
    placeholder,
    range,
    rank,
    reverse,
    scatter_nd,
    sequence_mask,
    shape,
    size,
    split,
    squeeze,
    stack,
    to_double,
    to_float,
    to_int32,
    to_int64,
    transpose,
    unstack,
    where,
    where_v2,
    zeros,
    zeros_like,
)
from kelpdist.compat.v1._branching import cond, while_loop
from kelpdist.compat.v1._control import control_dependencies, foldl, foldr, map_fn, scan
from kelpdist.compat.v1._gradients import clip_by_global_norm, clip_by_norm, gradients
from kelpdist.compat.v1._scopes import (
    AUTO_REUSE,
    get_variable,
    get_variable_scope,
    name_scope,
    variable_scope,
)
from kelpdist.compat.v1._session import (
    ConfigProto,
    GPUOptions,
    InteractiveSession,
    RunMetadata,
    RunOptions,
    Session,
    device,
    disable_eager_execution,
    disable_v2_behavior,
    executing_eagerly,
    get_default_session,
)
from kelpdist.compat.v1._state import (
    GraphKeys,
    add_to_collection,
    add_to_collections,
    get_collection,
    get_collection_ref,
)
from kelpdist.compat.v1._variables import (
    Variable,
    all_variables,
    assign,
    assign_add,
    assign_sub,
    global_variables,
    local_variables,
    local_variables_initializer,
    moving_average_variables,
    trainable_variables,
    variables_initializer,
)
from kelpdist.compat.v1.linalg import (
    cholesky,
    einsum,
    eye,
    global_norm,
    matmul,
    matrix_transpose,
    norm,
    tensordot,
    trace,
)
from kelpdist.compat.v1.logging import get_logger
from kelpdist.compat.v1.math import (
    abs,
    acos,
    acosh,
    add,
    add_n,
    arg_max,
    arg_min,
    argmax,
    argmin,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    cos,
    cosh,
    count_nonzero,
    cumsum,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floordiv,
    floormod,
    greater,
    greater_equal,
    is_finite,
    is_inf,
    is_nan,
    less,
    less_equal,
    log,
    log1p,
    log_sigmoid,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    not_equal,
    pow,
    reciprocal,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    round,
    rsqrt,
    scalar_mul,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    squared_difference,
    subtract,
    tan,
    tanh,
    truediv,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_sum,
)
from kelpdist.compat.v1.random import multinomial, set_random_seed, truncated_normal
from kelpdist.graph.dtypes import as_dtype as _as_dtype
from kelpdist.graph.graph import Graph, get_default_graph, reset_default_graph
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import (
    argsort,
    broadcast_to,
    cast,
    clip_by_value,
    ensure_shape,
    global_variables_initializer,
    group,
    identity,
    no_op,
    one_hot,
    placeholder_with_default,
    reshape,
    roll,
    slice,
    sort,
    stop_gradient,
    tile,
)
from kelpdist.ops.custom import custom_gradient

bool = _as_dtype("bool")
float32 = _as_dtype("float32")
float64 = double = _as_dtype("float64")
int8 = _as_dtype("int8")
int16 = _as_dtype("int16")
int32 = _as_dtype("int32")
int64 = _as_dtype("int64")
uint8 = _as_dtype("uint8")
newaxis = None
VERSION = __version__ = "1.15.0"  # The release whose names these are, for scripts that check it.

initialize_all_variables = global_variables_initializer
initialize_local_variables = local_variables_initializer
initialize_variables = variables_initializer
lin_space = linspace
diag = linalg.tensor_diag
diag_part = linalg.tensor_diag_part
matrix_band_part = linalg.band_part
matrix_solve = linalg.solve
matrix_determinant = linalg.det
matrix_inverse = linalg.inv
random_normal = random.normal
random_uniform = random.uniform

constant_initializer = initializers.constant
glorot_normal_initializer = initializers.glorot_normal
glorot_uniform_initializer = initializers.glorot_uniform
ones_initializer = initializers.ones
orthogonal_initializer = initializers.orthogonal
random_normal_initializer = initializers.random_normal
random_uniform_initializer = initializers.random_uniform
truncated_normal_initializer = initializers.truncated_normal
variance_scaling_initializer = initializers.variance_scaling
zeros_initializer = initializers.zeros

# fmt: off
__all__ = [
    "AUTO_REUSE", "VERSION", "ConfigProto", "GPUOptions", "Graph", "GraphKeys",
    "InteractiveSession", "RunMetadata", "RunOptions", "Session", "Tensor", "Variable", "abs",
    "acos", "acosh", "add", "add_n", "add_to_collection", "add_to_collections", "all_variables",
    "app", "arg_max", "arg_min", "argmax", "argmin", "argsort", "asin", "asinh", "assign",
    "assign_add", "assign_sub", "atan", "atan2", "atanh", "bool", "broadcast_to", "cast", "ceil",
    "cholesky", "clip_by_global_norm", "clip_by_norm", "clip_by_value", "compat", "concat", "cond",
    "constant", "constant_initializer", "contrib", "control_dependencies", "convert_to_tensor",
    "cos", "cosh", "count_nonzero", "cumsum", "custom_gradient", "device", "diag", "diag_part",
    "disable_eager_execution", "disable_v2_behavior", "div", "divide", "double", "einsum",
    "ensure_shape", "equal", "erf", "executing_eagerly", "exp", "expand_dims", "expm1", "eye",
    "fill", "flags", "float32", "float64", "floor", "floordiv", "floormod", "foldl", "foldr",
    "gather", "gather_nd", "get_collection", "get_collection_ref", "get_default_graph",
    "get_default_session", "get_logger", "get_variable", "get_variable_scope", "gfile",
    "global_norm", "global_variables", "global_variables_initializer", "glorot_normal_initializer",
    "glorot_uniform_initializer", "gradients", "greater", "greater_equal", "group", "identity",
    "initialize_all_variables", "initialize_local_variables", "initialize_variables",
    "initializers", "int8", "int16", "int32", "int64", "is_finite", "is_inf", "is_nan", "layers",
    "less", "less_equal", "lin_space", "linalg", "linspace", "local_variables",
    "local_variables_initializer", "log", "log1p", "log_sigmoid", "logging", "logical_and",
    "logical_not", "logical_or", "logical_xor", "losses", "map_fn", "math", "matmul",
    "matrix_band_part", "matrix_determinant", "matrix_inverse", "matrix_solve", "matrix_transpose",
    "maximum", "metrics", "minimum", "mod", "moving_average_variables", "multinomial", "multiply",
    "name_scope", "negative", "newaxis", "nn", "no_op", "norm", "not_equal", "one_hot", "ones",
    "ones_initializer", "ones_like", "orthogonal_initializer", "pad", "placeholder",
    "placeholder_with_default", "pow", "random", "random_normal", "random_normal_initializer",
    "random_uniform", "random_uniform_initializer", "range", "rank", "reciprocal", "reduce_all",
    "reduce_any", "reduce_logsumexp", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod",
    "reduce_sum", "reset_default_graph", "reshape", "reverse", "roll", "round", "rsqrt",
    "scalar_mul", "scan", "scatter_nd", "sequence_mask", "set_random_seed", "shape", "sigmoid",
    "sign", "sin", "sinh", "size", "slice", "sort", "split", "sqrt", "square", "squared_difference",
    "squeeze", "stack", "stop_gradient", "subtract", "summary", "tan", "tanh", "tensordot", "tile",
    "to_double", "to_float", "to_int32", "to_int64", "trace", "train", "trainable_variables",
    "transpose", "truediv", "truncated_normal", "truncated_normal_initializer", "uint8",
    "unsorted_segment_max", "unsorted_segment_mean", "unsorted_segment_sum", "unstack",
    "variable_scope", "variables_initializer", "variance_scaling_initializer", "where", "where_v2",
    "while_loop", "zeros", "zeros_initializer", "zeros_like",
]
# fmt: on
__getattr__ = _missing_names(__name__)
