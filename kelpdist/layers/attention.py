"""Attention with several heads (Vaswani et al. 2017)."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError, UnsupportedError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers import phase
from kelpdist.layers.key_value_cache import KeyValueCache, attend_and_append
from kelpdist.layers.layer import Layer
from kelpdist.layers.rotary import RotaryEmbedding
from kelpdist.nn import initializers
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike
from kelpdist.ops.attention import attention_weights


class _Projection(Layer):
    """A dense layer from the axes ``inputs`` to the axes ``outputs``, which it takes flattened."""

    def __init__(self, inputs: Dims, outputs: Dims, owner: "MultiHeadAttention", name: str):
        super().__init__(name=name, dtype=owner.dtype)
        self._axes = inputs, outputs
        self._kernel_options = owner.kernel_initializer, owner.kernel_regularizer
        self._bias_options = owner.bias_initializer, owner.bias_regularizer
        self.use_bias = owner.use_bias

    def build(self, input_shape: Shape) -> None:
        (inputs, outputs), (initializer, regularizer) = self._axes, self._kernel_options

        def as_matrix(shape: Dims, dtype: DType) -> Array:
            return np.reshape(initializer((math.prod(inputs), math.prod(outputs)), dtype), shape)

        # These would take a kernel of three axes for that of a convolution, and scale it wrongly.
        by_fans = isinstance(initializer, initializers.VarianceScaling)
        self.kernel = self.add_weight(
            inputs + outputs,
            as_matrix if by_fans else initializer,
            regularizer=regularizer,
            name="kernel",
        )
        if self.use_bias:
            initializer, regularizer = self._bias_options
            self.bias = self.add_weight(outputs, initializer, regularizer=regularizer, name="bias")

    def call(self, x: Tensor) -> Tensor:
        inputs, outputs = self._axes
        y = self.floats(x) @ ops.reshape(self.kernel, [math.prod(inputs), math.prod(outputs)])
        y = ops.reshape(y, [ops.shape(x)[0], ops.shape(x)[1], *outputs])
        return y + self._offset() if self.use_bias else y

    def _offset(self) -> Tensor:
        return self.bias


class _KeyProjection(_Projection):
    def _offset(self) -> Tensor:
        # The keys' bias shifts all logits of a row alike, which softmax undoes. Its gradient would
        # be rounding noise, and Adam would blow that up into steps that depend on the rank count.
        return self.bias * 0


class MultiHeadAttention(Layer):
    """Attention with several heads (Vaswani et al. 2017).

    Call it as ``layer(query, value, key=None)``, with ``query`` of shape ``(batch, T, features)``
    and the others of shape ``(batch, S, features)``; their numbers of features may differ. Each
    head projects them to ``q``, ``k`` and ``v``, and computes
    ``softmax(q @ k.T / sqrt(key_dim)) @ v``. A last projection maps the results of all heads to
    ``(batch, T, *output_shape)``.

    The weights are a kernel and a bias each for query, key, value and output, in this order. The
    kernels have the shapes ``(features, num_heads, key_dim)`` for query and key,
    ``(features, num_heads, value_dim)`` for value, and ``(num_heads, value_dim, *output_shape)``.
    With ``num_key_value_heads``, those of key and value have that many heads. Without ``rotary``,
    the keys' bias cannot change the scores, so its gradient is exactly 0.

    Args:
        num_heads: The number of heads.
        key_dim: The size of a head's queries and keys.
        value_dim: The size of a head's values; by default ``key_dim``.
        dropout: The probability that a score is dropped in training.
        use_bias: Whether the four projections add a bias.
        output_shape: The shape of the output at each step; by default the query's number of
            features.
        attention_axes: Only axis 1 is supported. Reshape other inputs to
            ``(batch, steps, features)``.
        num_key_value_heads: The number of heads of keys and values, which must divide
            ``num_heads``. Each serves a group of consecutive heads of queries (Ainslie et al.
            2023), and a ``KeyValueCache`` holds only these.
        rotary: A ``RotaryEmbedding`` that turns each head's queries and keys by their positions, or
            ``True`` for one with the default settings.
        kernel_initializer: Makes the first value of each kernel.
        bias_initializer: Makes the first value of each bias.
        kernel_regularizer: A penalty on each kernel.
        bias_regularizer: A penalty on each bias.
        seed: Selects the random stream for dropout, as in ``Dropout``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        *,
        num_key_value_heads: int | None = None,
        rotary: bool | RotaryEmbedding = False,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if shapes.as_axes(attention_axes) not in (None, (1,)):
            raise UnsupportedError(
                "Attention runs over axis 1 only. Reshape the inputs to (batch, steps, features)."
            )
        super().__init__(**options)
        self.num_heads = checks.whole_number("num_heads", num_heads)
        self.num_key_value_heads = checks.whole_number(
            "num_key_value_heads", num_heads if num_key_value_heads is None else num_key_value_heads
        )
        if self.num_heads % self.num_key_value_heads:
            raise ArgumentError(
                f"At {user_site()}: num_key_value_heads={num_key_value_heads} must divide the "
                f"{num_heads} heads of the queries."
            )
        if not isinstance(rotary, bool | RotaryEmbedding):
            raise ArgumentError(f"rotary is True, False or a RotaryEmbedding, got {rotary!r}.")
        self.rotary = RotaryEmbedding(name="rotary") if rotary is True else rotary or None
        self.key_dim = checks.whole_number("key_dim", key_dim)
        self.value_dim = checks.whole_number(
            "value_dim", key_dim if value_dim is None else value_dim
        )
        self.dropout, self.seed = checks.fraction("dropout", dropout), seed
        self.use_bias = use_bias
        sizes = () if output_shape is None else np.atleast_1d(output_shape).tolist()
        self._outputs = tuple(checks.whole_number("output_shape", size) for size in sizes)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer, self.bias_regularizer = kernel_regularizer, bias_regularizer

    def __call__(  # type: ignore[override]
        self, query: TensorLike, value: TensorLike, key: TensorLike | None = None, **options: Any
    ) -> Any:
        """Let each step of ``query`` take a weighted mean of the steps of ``value``.

        Args:
            query: Of shape ``(batch, T, features)``.
            value: Of shape ``(batch, S, features)``.
            key: Of shape ``(batch, S, features)``; by default ``value``.
            **options: The masks and flags of ``call``, by name.
        """
        inputs = [self._as_tensor(x) for x in (query, value if key is None else key, value)]
        return super().__call__(inputs, **options)

    def build(self, input_shape: list[Shape]) -> None:
        self._widths = query, key, value = [self.input_channels(shape) for shape in input_shape]
        heads, shared = self.num_heads, self.num_key_value_heads
        self.query_dense = _Projection((query,), (heads, self.key_dim), self, "query")
        for_keys = _KeyProjection if self.rotary is None else _Projection
        self.key_dense = for_keys((key,), (shared, self.key_dim), self, "key")
        self.value_dense = _Projection((value,), (shared, self.value_dim), self, "value")
        self.output_dense = _Projection(
            (heads, self.value_dim), self._outputs or (query,), self, "attention_output"
        )

    def call(
        self,
        inputs: list[Tensor],
        query_mask: TensorLike | None = None,
        value_mask: TensorLike | None = None,
        key_mask: TensorLike | None = None,
        attention_mask: TensorLike | None = None,
        return_attention_scores: bool = False,
        training: phase.Flag = False,
        use_causal_mask: bool = False,
        cache: KeyValueCache | None = None,
        positions: TensorLike | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Attend wherever all the given masks are true.

        A query that may see no key has scores of 0, and the output bias as its output. In a mask, a
        size of 1 broadcasts.

        Args:
            inputs: The query, the key and the value, as ``__call__`` lists them.
            query_mask: ``(batch, T)``, false for queries that are padding.
            value_mask: ``(batch, S)``, false for keys and values that are padding.
            key_mask: The same as ``value_mask``.
            attention_mask: ``(T, S)``, ``(batch, T, S)`` or ``(batch, num_heads, T, S)``, true
                where a query may see a key.
            return_attention_scores: Whether to return the scores too.
            training: Whether dropout applies.
            use_causal_mask: Whether query ``t`` sees only the keys up to ``t``.
            cache: A ``KeyValueCache``, for self-attention. The queries also see all keys that it
                holds, and the run appends the new ones, except for padding. It rules out
                ``attention_mask`` and ``return_attention_scores``.
            positions: ``(T,)`` or ``(batch, T)``: for ``rotary``, the place of each step of both
                the queries and the keys. By default they count from 0, or on from the cache.

        Returns:
            The output, or ``(output, scores)``. The scores have the shape
            ``(batch, num_heads, T, S)``, and are taken before dropout.
        """
        if cache is not None and not isinstance(cache, KeyValueCache):
            raise ArgumentError(f"At {user_site()}: cache is a KeyValueCache, got {cache!r}.")
        if cache is not None and (attention_mask is not None or return_attention_scores):
            raise UnsupportedError(
                f"At {user_site()}: with a cache, attention takes no attention_mask and returns no "
                "scores. Mark padding with value_mask, and pass use_causal_mask=True."
            )
        if positions is not None and self.rotary is None:
            raise ArgumentError(f"At {user_site()}: positions need a layer made with rotary=True.")
        query, key, value = inputs
        self.check_input(query, (None, None, self._widths[0]))
        self.check_input(value, (query.sizes[0], None, self._widths[2]))
        self.check_input(key, (*value.sizes[:2], self._widths[1]))
        q, k, v = self.query_dense(query), self.key_dense(key), self.value_dense(value)

        batch, steps, sources = query.sizes[0], query.sizes[1], value.sizes[1]
        masks = {}
        if attention_mask is not None:
            mask = ops.cast(attention_mask, dtypes.BOOL)
            per_head = batch, self.num_heads, steps, sources
            expected = per_head if mask.ndim >= 4 else (batch, steps, sources)[-mask.ndim :]
            self._check_mask("attention_mask", mask, expected)
            masks["attention_mask"] = ops.expand_dims(mask, 1) if mask.ndim == 3 else mask
        for name, given, length, axes in (
            ("query_mask", query_mask, steps, (1, 3)),
            ("value_mask", value_mask, sources, (1, 2)),
            ("key_mask", key_mask, sources, (1, 2)),
        ):
            if given is not None:
                mask = ops.cast(given, dtypes.BOOL)
                self._check_mask(name, mask, (batch, length))
                masks[name] = ops.expand_dims(mask, axes)

        never = ops.constant(0, q.dtype)
        rate = phase.choose(training, lambda: ops.constant(self.dropout, q.dtype), never)
        dropout = rate if self.dropout and rate is not never else 0
        if cache is None:
            attended = ops.dot_product_attention(
                *(self._turned(q, positions), self._turned(k, positions), v),
                mask=list(masks.values()),
                is_causal=use_causal_mask,
                dropout=dropout,
                seed=self.seed,
            )
        else:
            new = q, k, v
            attended = self._with_cache(cache, new, positions, masks, use_causal_mask, dropout)
        output = self.output_dense(ops.merge_axes(attended, 2))
        return (output, attention_weights(attended)) if return_attention_scores else output

    def _turned(self, x: Tensor, positions: TensorLike | None) -> Tensor:
        return x if self.rotary is None else self.rotary._turn(x, positions)

    def _with_cache(
        self,
        cache: KeyValueCache,
        new: tuple[Tensor, Tensor, Tensor],
        positions: TensorLike | None,
        masks: Mapping[str, Tensor],
        is_causal: bool,
        dropout: float | Tensor,
    ) -> Tensor:
        padding = [masks[name][:, 0, 0] for name in ("value_mask", "key_mask") if name in masks]
        is_token = functools.reduce(ops.logical_and, padding) if padding else None

        def turned(x: Tensor, counted: Tensor) -> Tensor:
            return self._turned(x, counted if positions is None else positions)

        attended = attend_and_append(
            cache, self, new, turned, is_token, is_causal, dropout, self.seed
        )
        if "query_mask" not in masks:
            return attended
        return ops.where(ops.transpose(masks["query_mask"], (0, 2, 1, 3)), attended, 0)

    def _check_mask(self, name: str, mask: Tensor, expected: Shape) -> None:
        stretched = tuple(None if size == 1 else size for size in mask.sizes)
        if not shapes.compatible(stretched, expected):
            raise self.error(f"expects the shape {expected} for {name}, but got {mask.shape}.")


class GroupQueryAttention(MultiHeadAttention):
    """``MultiHeadAttention`` with fewer heads of keys and values, under Keras's argument names.

    Args:
        head_dim: The size of a head's queries, keys and values.
        num_query_heads: The number of heads of queries.
        num_key_value_heads: The number of heads of keys and values, which must divide it.
        dropout: The probability that a score is dropped in training.
        use_bias: Whether the four projections add a bias.
        **options: The keyword-only arguments of ``MultiHeadAttention``, such as ``rotary``, and
            those of ``Layer``.
    """

    def __init__(
        self,
        head_dim: int,
        num_query_heads: int,
        num_key_value_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(
            checks.whole_number("num_query_heads", num_query_heads),
            checks.whole_number("head_dim", head_dim),
            dropout=dropout,
            use_bias=use_bias,
            num_key_value_heads=num_key_value_heads,
            **options,
        )
