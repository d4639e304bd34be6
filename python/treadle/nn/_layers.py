"""Stateful layers. They are initialized in C++, so a seed gives equal values in both languages."""

from collections.abc import Sequence

from treadle._core import functional as F
from treadle._core import modules
from treadle._core.arrays import Array, Device, Parameter
from treadle._types import ArrayLike, DTypeLike, Integers
from treadle.nn._module import Module

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Embedding",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "MultiheadAttention",
    "RMSNorm",
]


def _register_state(
    layer: Module, state: modules.State, device: Device | None, dtype: DTypeLike | None
) -> None:
    for path, value in state.named_parameters():
        owner, _, name = path.rpartition(".")
        setattr(getattr(layer, owner) if owner else layer, name, Parameter(value))
    for name, value in state.named_buffers():
        layer.register_buffer(name, value)
    layer.to(device, dtype)


class Linear(Module):
    """`input @ weight.T + bias`, with a weight of shape (out_features, in_features)."""

    weight: Parameter
    bias: Parameter | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        _register_state(
            self, modules.create_linear_state(in_features, out_features, bias), device, dtype
        )

    def forward(self, input: ArrayLike) -> Array:
        return F.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A lookup table with one vector of size `embedding_dim` per index."""

    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        _register_state(
            self, modules.create_embedding_state(num_embeddings, embedding_dim), device, dtype
        )

    def forward(self, input: ArrayLike) -> Array:
        return F.embedding(input, self.weight)


class _Convolution(Module):
    weight: Parameter
    bias: Parameter | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Integers | str = 0,
        dilation: Integers = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.groups = dilation, groups
        _register_state(self, self._create_state(bias), device, dtype)

    def _create_state(self, bias: bool) -> modules.State:
        raise NotImplementedError


class Conv1d(_Convolution):
    """`functional.conv1d` with a trainable weight and bias."""

    def _create_state(self, bias: bool) -> modules.State:
        (size,) = self.kernel_size if isinstance(self.kernel_size, Sequence) else [self.kernel_size]
        return modules.create_conv1d_state(
            self.in_channels, self.out_channels, size.__index__(), self.groups, bias
        )

    def forward(self, input: ArrayLike) -> Array:
        return F.conv1d(
            input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class Conv2d(_Convolution):
    """`functional.conv2d` with a trainable weight and bias."""

    def _create_state(self, bias: bool) -> modules.State:
        return modules.create_conv2d_state(
            self.in_channels, self.out_channels, self.kernel_size, self.groups, bias
        )

    def forward(self, input: ArrayLike) -> Array:
        return F.conv2d(
            input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class ConvTranspose2d(Module):
    """`functional.conv_transpose2d` with a trainable weight and bias."""

    weight: Parameter
    bias: Parameter | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Integers = 0,
        output_padding: Integers = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Integers = 1,
        *,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.output_padding, self.groups, self.dilation = output_padding, groups, dilation
        state = modules.create_conv_transpose2d_state(
            in_channels, out_channels, kernel_size, groups, bias
        )
        _register_state(self, state, device, dtype)

    def forward(self, input: ArrayLike) -> Array:
        options = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return F.conv_transpose2d(input, self.weight, self.bias, *options)


class _BatchNorm(Module):
    weight: Parameter | None = None
    bias: Parameter | None = None
    running_mean: Array | None = None
    running_var: Array | None = None
    num_batches_tracked: Array | None = None
    _spatial_rank: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        state = modules.create_batch_norm_state(num_features, affine, track_running_stats)
        _register_state(self, state, device, dtype)

    def forward(self, input: ArrayLike) -> Array:
        return modules.batch_norm_forward(
            self._native, input, self.eps, self.momentum, self._spatial_rank
        )


class BatchNorm1d(_BatchNorm):
    """Batch normalization of (N, C) or (N, C, L), with running statistics for `eval` mode."""

    _spatial_rank = 1


class BatchNorm2d(_BatchNorm):
    """Batch normalization of (N, C, H, W), with running statistics for `eval` mode."""

    _spatial_rank = 2


class LayerNorm(Module):
    """Normalizes over the last axes, then applies `weight` and `bias`."""

    weight: Parameter | None = None
    bias: Parameter | None = None

    def __init__(
        self,
        normalized_shape: Integers,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        state = modules.create_layer_norm_state(normalized_shape, elementwise_affine, bias)
        _register_state(self, state, device, dtype)

    def forward(self, input: ArrayLike) -> Array:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides by the root mean square over the last axes, then applies `weight`."""

    weight: Parameter | None = None

    def __init__(
        self,
        normalized_shape: Integers,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        _register_state(
            self, modules.create_rms_norm_state(normalized_shape, elementwise_affine), device, dtype
        )

    def forward(self, input: ArrayLike) -> Array:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """Normalizes each group of channels of each sample, then applies `weight` and `bias`."""

    weight: Parameter | None = None
    bias: Parameter | None = None

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        _register_state(
            self, modules.create_group_norm_state(num_groups, num_channels, affine), device, dtype
        )

    def forward(self, input: ArrayLike) -> Array:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class MultiheadAttention(Module):
    """Attention over (length, batch, features), or (batch, length, features) if `batch_first`."""

    in_proj_weight: Parameter
    in_proj_bias: Parameter | None = None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        device: Device | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = dropout, batch_first
        self.out_proj = Linear.__new__(Linear)  # `_register_state` sets its parameters
        self.out_proj.in_features = self.out_proj.out_features = embed_dim
        _register_state(
            self, modules.create_attention_state(embed_dim, num_heads, bias), device, dtype
        )

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike,
        value: ArrayLike,
        key_padding_mask: ArrayLike | None = None,
        need_weights: bool = True,
        attn_mask: ArrayLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]:
        """The output, and the attention weights, which are computed only if they are used.

        In a bool mask, true masks a key out; a float mask is added to the scores. `is_causal` does
        not require `attn_mask`.
        """
        return modules.attention_forward(
            self._native,
            self.num_heads,
            self.dropout,
            self.batch_first,
            query,
            key,
            value,
            key_padding_mask,
            need_weights,
            attn_mask,
            average_attn_weights,
            is_causal,
        )
