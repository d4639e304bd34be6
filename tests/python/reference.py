"""Float64 NumPy reference implementations of the network functions, with PyTorch's semantics."""

import math
from types import SimpleNamespace

import numpy as np
from threefry import stream

erfc = np.vectorize(math.erfc, otypes=["f8"])
tanh = np.tanh


def relu(x):
    return np.maximum(x, 0)


def leaky_relu(x, negative_slope=0.01):
    return np.where(x > 0, x, x * negative_slope)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * erfc(-x / math.sqrt(2))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def softplus(x, beta=1.0, threshold=20.0):
    return np.where(x * beta > threshold, x, np.logaddexp(x * beta, 0) / beta)


def _add_steepness(f):
    return lambda x, steepness=0.5: f(steepness * x)


fann = SimpleNamespace(
    linear=_add_steepness(lambda z: z),
    sigmoid=_add_steepness(lambda z: sigmoid(2 * z)),
    sigmoid_symmetric=_add_steepness(np.tanh),
    gaussian=_add_steepness(lambda z: np.exp(-z * z)),
    gaussian_symmetric=_add_steepness(lambda z: 2 * np.exp(-z * z) - 1),
    elliott=_add_steepness(lambda z: z / (2 * (1 + abs(z))) + 0.5),
    elliott_symmetric=_add_steepness(lambda z: z / (1 + abs(z))),
    sin=_add_steepness(lambda z: np.sin(z) / 2 + 0.5),
    sin_symmetric=_add_steepness(np.sin),
    cos=_add_steepness(lambda z: np.cos(z) / 2 + 0.5),
    cos_symmetric=_add_steepness(np.cos),
    linear_piece=_add_steepness(lambda z: np.clip(z, 0, 1)),
    linear_piece_symmetric=_add_steepness(lambda z: np.clip(z, -1, 1)),
    threshold=_add_steepness(lambda z: np.where(z < 0, 0.0, 1.0)),
    threshold_symmetric=_add_steepness(lambda z: np.where(z < 0, -1.0, 1.0)),
)


def log_softmax(x, dim):
    shifted = x - np.max(x, dim, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.sum(np.exp(shifted), dim, keepdims=True))


def softmax(x, dim):
    return np.exp(log_softmax(x, dim))


def softmax_backward(g, y, dim):
    return y * (g - np.sum(g * y, dim, keepdims=True))


def linear(x, weight, bias=0):
    return x @ weight.T + bias


def linear_backward(g, x, weight):
    batch = tuple(range(x.ndim - 1))
    return g @ weight, np.tensordot(g, x, (batch, batch)), g.sum(batch)


def _standardize(x, axes, eps):
    scale = 1 / np.sqrt(x.var(axes, keepdims=True) + eps)
    return (x - x.mean(axes, keepdims=True)) * scale, scale


def _standardize_backward(g, x, axes, eps):
    y, scale = _standardize(x, axes, eps)
    return scale * (g - g.mean(axes, keepdims=True) - y * (g * y).mean(axes, keepdims=True))


def _get_last_axes(shape):
    return tuple(range(-len(shape), 0))


def layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
    return _standardize(x, _get_last_axes(shape), eps)[0] * weight + bias


def layer_norm_backward(g, x, shape, weight=1, eps=1e-5):
    batch = tuple(range(x.ndim - len(shape)))
    dx = _standardize_backward(g * weight, x, _get_last_axes(shape), eps)
    return dx, np.sum(g * layer_norm(x, shape, eps=eps), batch), g.sum(batch)


def rms_norm(x, shape, weight=1, eps=2.0**-23):
    return x / np.sqrt(np.mean(x * x, _get_last_axes(shape), keepdims=True) + eps) * weight


def _reshape_per_channel(parameter, x):
    return np.reshape(parameter, (-1,) + (1,) * (x.ndim - 2))


def _get_non_channel_axes(x):
    return (0, *range(2, x.ndim))


def batch_norm(x, mean, var, weight=1, bias=0, training=False, eps=1e-5):
    if training:
        y = _standardize(x, _get_non_channel_axes(x), eps)[0]
    else:
        y = (x - _reshape_per_channel(mean, x)) / np.sqrt(_reshape_per_channel(var, x) + eps)
    return y * _reshape_per_channel(weight, x) + _reshape_per_channel(bias, x)


def batch_norm_backward(g, x, mean, var, weight=1, training=False, eps=1e-5):
    axes, dy = _get_non_channel_axes(x), g * _reshape_per_channel(weight, x)
    if training:
        dx = _standardize_backward(dy, x, axes, eps)
    else:
        dx = dy / np.sqrt(_reshape_per_channel(var, x) + eps)
    return dx, np.sum(g * batch_norm(x, mean, var, training=training, eps=eps), axes), g.sum(axes)


def _to_pair(value):
    return np.broadcast_to(value, 2)


def _iterate_taps(kernel, size, stride, dilation):
    """Yields each filter tap, and the slice of the padded image it reads for `size` outputs."""
    for tap in np.ndindex(*kernel):
        ranges = zip(tap * _to_pair(dilation), size, _to_pair(stride), strict=True)
        yield (
            tap,
            (..., *(slice(start, start + count * step, step) for start, count, step in ranges)),
        )


def _pad_image(x, before, after=None, value=0):
    widths = zip(_to_pair(before), _to_pair(before if after is None else after), strict=True)
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + list(widths), constant_values=value)


def _get_dilated_size(kernel, dilation):
    return (_to_pair(kernel) - 1) * _to_pair(dilation) + 1


def _split_groups(x, axis, groups):
    return np.stack(np.split(x, groups, axis), axis - 1)


def _merge_groups(x):
    return np.concatenate(np.moveaxis(x, -4, 0), -3)


def conv2d(x, weight, bias=0, stride=1, padding=0, dilation=1, groups=1):
    image, filters = (
        _split_groups(_pad_image(x, padding), -3, groups),
        _split_groups(weight, -4, groups),
    )
    size = (image.shape[-2:] - _get_dilated_size(weight.shape[2:], dilation)) // _to_pair(
        stride
    ) + 1
    y = sum(
        np.einsum("...gihw,goi->...gohw", image[pixels], filters[..., i, j])
        for (i, j), pixels in _iterate_taps(weight.shape[2:], size, stride, dilation)
    )
    return _merge_groups(y) + np.reshape(bias, (-1, 1, 1))


def conv1d(x, weight, bias=0, stride=1, padding=0, dilation=1, groups=1):
    options_2d = (1, stride), (0, padding), (1, dilation)
    return conv2d(x[..., None, :], weight[:, :, None], bias, *options_2d, groups)[..., 0, :]


def conv_transpose2d(
    x, weight, bias=0, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    image, filters = _split_groups(x, -3, groups), _split_groups(weight, -4, groups)
    size = (
        (_to_pair(x.shape[-2:]) - 1) * stride
        + _get_dilated_size(weight.shape[2:], dilation)
        + output_padding
    )
    y = np.zeros((*x.shape[:-3], groups, weight.shape[1], *size))
    for (i, j), pixels in _iterate_taps(weight.shape[2:], x.shape[-2:], stride, dilation):
        y[pixels] += np.einsum("...gihw,gio->...gohw", image, filters[..., i, j])
    (top, left), (bottom, right) = _to_pair(padding), size - padding
    return _merge_groups(y)[..., top:bottom, left:right] + np.reshape(bias, (-1, 1, 1))


def conv2d_backward(g, x, weight, stride=1, padding=0, dilation=1, groups=1):
    padded = _pad_image(x, padding)
    output_padding = (padded.shape[-2:] - _get_dilated_size(weight.shape[2:], dilation)) % _to_pair(
        stride
    )
    dx = conv_transpose2d(g, weight, 0, stride, padding, output_padding, groups, dilation)
    image, grouped = _split_groups(padded, -3, groups), _split_groups(g, -3, groups)
    dw = np.zeros_like(weight)
    for (i, j), pixels in _iterate_taps(weight.shape[2:], g.shape[-2:], stride, dilation):
        dw[..., i, j] = np.concatenate(np.einsum("ngohw,ngihw->goi", grouped, image[pixels]))
    return dx, dw, g.sum((0, 2, 3))


def _extract_windows(
    x, kernel, stride, padding, dilation, ceil_mode, padding_value, overhang_value
):
    """Stacks the taps on axis 0. `overhang_value` fills what ceil_mode reads past the padding."""
    stride = _to_pair(kernel if stride is None else stride)
    padded = _pad_image(x, padding, value=padding_value)
    max_offset = padded.shape[-2:] - _get_dilated_size(kernel, dilation)
    last = -(-max_offset // stride) if ceil_mode else max_offset // stride
    size = last + (last * stride < x.shape[-2:] + _to_pair(padding))
    padded = _pad_image(padded, 0, stride, overhang_value)
    return np.stack(
        [padded[pixels] for _, pixels in _iterate_taps(_to_pair(kernel), size, stride, dilation)]
    )


def max_pool2d(x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
    return _extract_windows(x, kernel, stride, padding, dilation, ceil_mode, -np.inf, -np.inf).max(
        0
    )


def avg_pool2d(x, kernel, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    geometry = kernel, stride, padding, 1, ceil_mode
    counts = _extract_windows(np.ones(x.shape[-2:]), *geometry, count_include_pad, 0).sum(0)
    return _extract_windows(x, *geometry, 0, 0).sum(0) / counts


def adaptive_avg_pool2d(x, size):
    (height, width), (rows, columns) = x.shape[-2:], _to_pair(size)
    y = np.zeros((*x.shape[:-2], rows, columns))
    for i, j in np.ndindex(rows, columns):
        row_slice = slice(i * height // rows, math.ceil((i + 1) * height / rows))
        column_slice = slice(j * width // columns, math.ceil((j + 1) * width / columns))
        y[..., i, j] = x[..., row_slice, column_slice].mean((-2, -1))
    return y


def scaled_dot_product_attention(
    query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False
):
    if enable_gqa:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = scores + (
            np.where(attn_mask, 0, -np.inf) if attn_mask.dtype == bool else attn_mask
        )
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    is_fully_masked = np.all(scores == -np.inf, -1, keepdims=True)
    return np.where(is_fully_masked, 0, softmax(np.where(is_fully_masked, 0, scores), -1)) @ value


def embedding(indices, weight):
    return weight[indices]


def dropout(x, p=0.5, training=True):
    return x * (stream.uniform(shape=x.shape) >= p) / (1 - p) if training else x


def _reduce(losses, reduction, count):
    return losses if reduction == "none" else losses.sum() / (count if reduction == "mean" else 1)


def cross_entropy(x, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0):
    axis = min(1, x.ndim - 1)
    classes = x.shape[axis]
    weight = np.ones(classes) if weight is None else weight
    if target.dtype.kind == "f":
        probabilities, is_counted = np.moveaxis(target, axis, -1), True
        denominator = x.size // classes
    else:
        is_counted = target != ignore_index
        probabilities = (target[..., None] == np.arange(classes)) & is_counted[..., None]
        denominator = np.sum(probabilities * weight)
    smoothed = probabilities * (1 - label_smoothing) + label_smoothing / classes
    losses = -np.sum(smoothed * weight * log_softmax(np.moveaxis(x, axis, -1), -1), -1)
    return _reduce(losses * is_counted, reduction, denominator)


def mse_loss(x, target, reduction="mean"):
    return _reduce((x - target) ** 2, reduction, x.size)


def binary_cross_entropy_with_logits(x, target, weight=1, reduction="mean", pos_weight=1):
    likelihood = pos_weight * target * np.log(sigmoid(x)) + (1 - target) * np.log(sigmoid(-x))
    return _reduce(-weight * likelihood, reduction, x.size)


def one_hot(labels, num_classes):
    return np.eye(num_classes, dtype="i4")[labels]


def group_norm(x, groups, weight=1, bias=0, eps=1e-5):
    rows = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    y = _standardize(rows, -1, eps)[0].reshape(x.shape)
    return np.moveaxis(np.moveaxis(y, 1, -1) * weight + bias, -1, 1)


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=False):
    for axis, size_or_scale in enumerate(np.broadcast_to(size or scale_factor, x.ndim - 2), 2):
        input_size = x.shape[axis]
        output_size = size_or_scale if size else int(input_size * size_or_scale)
        numerator, denominator = (
            (input_size, output_size) if size or output_size == input_size else (1, size_or_scale)
        )
        if mode == "nearest":
            x = np.take(x, (np.arange(output_size) * numerator // denominator).astype(int), axis)
            continue
        centers = (np.arange(output_size) + 0.5) * numerator / denominator - 0.5
        source_coordinates = (
            np.linspace(0, input_size - 1, output_size)
            if align_corners
            else centers.clip(0, input_size - 1)
        )
        weights = np.maximum(1 - abs(source_coordinates[:, None] - np.arange(input_size)), 0)
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x
