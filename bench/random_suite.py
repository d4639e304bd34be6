"""The random suite: cases sampled from a seed, in equal numbers from each family of operations.

Most are one operation, which is where PyTorch eager is fastest and fusion has no effect.
"""

import math
from dataclasses import replace

from case import (
    MAX_ELEMENTS,
    Array,
    Case,
    Kind,
    Ops,
    Selection,
    format_shape,
    index_input,
    normal_input,
    weight_input,
)
from sampler import BaseCase, Sampler, apply_variant

_MAX_FLOPS = 1.5e11  # about 5 ms in float32
_CHANNELS_LAST = (0, 2, 3, 1)
_HEADS_LAST = (0, 2, 1, 3)


def sample_elementwise(sampler: Sampler) -> BaseCase:
    shape = sampler.sample_shape(sampler.randint(1, 4))
    x = normal_input(*shape)
    match sampler.choose_round_robin(
        "unary", "binary", "broadcast", "cast", "chain", "outer", "where"
    ):
        case "unary":
            name = sampler.choice(["exp", "tanh", "relu", "gelu", "silu", "sigmoid"])
            return BaseCase(
                f"{name} {format_shape(shape)}", lambda ops, x: getattr(ops, name)(x), [x]
            )
        case "binary":
            return BaseCase(f"x*y {format_shape(shape)}", lambda ops, x, y: x * y, [x, x])
        case "broadcast":
            kept_axis = sampler.randrange(len(shape))
            y = normal_input(*(size if axis == kept_axis else 1 for axis, size in enumerate(shape)))
            return BaseCase(
                f"x+y {format_shape(shape)} {format_shape(y.shape)}",
                lambda ops, x, y: x + y,
                [x, y],
            )
        case "cast":

            def cast(ops: Ops, x: Array) -> Array:
                return ops.to(x, ops.float32 if x.dtype == ops.float16 else ops.float16)

            return BaseCase(f"cast {format_shape(shape)}", cast, [x], has_gradient=False)
        case "chain":
            name = f"silu(x)*y+x {format_shape(shape)}"
            return BaseCase(name, lambda ops, x, y: ops.silu(x) * y + x, [x, x])
        case "outer":
            m, n = sampler.sample_shape(2)
            inputs = [normal_input(m, 1), normal_input(n)]
            return BaseCase(f"x-y [{m},1] [{n}]", lambda ops, x, y: x - y, inputs, m * n)
    name = f"where(x>0,x,y) {format_shape(shape)}"
    return BaseCase(name, lambda ops, x, y: ops.where(x > 0, x, y), [x, x])


def sample_reduction(sampler: Sampler) -> BaseCase:
    name = sampler.choose_round_robin("sum", "argmax", "mean", "amax", "var", "sum", "logsumexp")
    shape = sampler.sample_shape(sampler.randint(1, 4))
    count = 1 if name == "argmax" else sampler.randint(1, max(len(shape) - 1, 1))
    axes = tuple(sorted(sampler.sample(range(len(shape)), count)))
    dim = axes[0] if count == 1 else axes
    return BaseCase(
        f"{name} {format_shape(shape)} axis {','.join(map(str, axes))}",
        lambda ops, x: getattr(ops, name)(x, dim),
        [normal_input(*shape)],
        has_gradient=name != "argmax",
    )


def sample_movement(sampler: Sampler) -> BaseCase:
    variant = sampler.choose_round_robin("transpose", "cat", "index_select", "permute", "gather")
    shape = sampler.sample_shape(2 if variant == "transpose" else sampler.randint(2, 4))
    x, axis = normal_input(*shape), sampler.randrange(len(shape))
    size = sampler.sample_size(max(shape[axis] / 8, 1), shape[axis] * 2)
    other = (*shape[:axis], size, *shape[axis + 1 :])
    name, count = f"{variant} {format_shape(shape)} axis {axis}, {size}", math.prod(other)
    if variant == "cat":
        return BaseCase(name, lambda ops, x, y: ops.cat([x, y], axis), [x, normal_input(*other)])
    if variant in ("index_select", "gather"):
        index = index_input(*(other if variant == "gather" else [size]), index_limit=shape[axis])
        return BaseCase(
            name, lambda ops, x, i: getattr(ops, variant)(x, axis, i), [x, index], count
        )
    order = identity = tuple(range(len(shape)))
    while order == identity:
        order = tuple(sampler.sample(identity, len(shape)))
    return BaseCase(
        f"permute {format_shape(shape)} to {format_shape(order)}",
        lambda ops, x: ops.contiguous(ops.permute(x, order)),
        [x],
        has_gradient=False,  # it would be a view
        is_permutation=True,
    )


def sample_normalization(sampler: Sampler) -> BaseCase:
    name = sampler.choose_round_robin(
        "softmax", "layer_norm", "batch_norm", "log_softmax", "rms_norm"
    )
    shape = sampler.sample_shape(sampler.randint(2, 3))
    if name.endswith("softmax"):
        axis = sampler.randrange(len(shape)) if sampler.sample_bernoulli(0.5) else len(shape) - 1
        label = f"{name} {format_shape(shape)} axis {axis}"
        return BaseCase(label, lambda ops, x: getattr(ops, name)(x, axis), [normal_input(*shape)])
    if name == "batch_norm":
        shape = _sample_image_shape(sampler)
    scale = normal_input(shape[1 if name == "batch_norm" else -1])
    return BaseCase(
        f"{name} {format_shape(shape)}",
        lambda ops, *xs: getattr(ops, name)(*xs),
        [normal_input(*shape), scale] + [scale] * (name != "rms_norm"),
        strided_axis_order=_CHANNELS_LAST if name == "batch_norm" else None,
    )


def sample_ordering(sampler: Sampler) -> BaseCase:
    name = sampler.choose_round_robin("cumsum", "sort", "topk", "cumsum", "argsort")
    shape = sampler.sample_shape(sampler.randint(1, 3))
    x, axis = (
        normal_input(*shape),
        sampler.randrange(len(shape)) if sampler.sample_bernoulli(0.5) else len(shape) - 1,
    )
    label = f"{name} {format_shape(shape)} axis {axis}"
    if name == "cumsum":
        return BaseCase(label, lambda ops, x: ops.cumsum(x, axis), [x])
    passes = 8 * math.prod(shape)  # a sort makes several passes over its data
    k = [min(sampler.sample_size(1, 100), shape[axis])] if name == "topk" else []
    return BaseCase(
        f"{label} k{k[0]}" if k else label,
        lambda ops, x: getattr(ops, name)(x, *k, axis),
        [x],
        passes,
        has_gradient=False,
    )


def sample_matmul(sampler: Sampler) -> BaseCase:
    variant = sampler.choose_round_robin(
        "plain", "skinny", "deep", "batched", "linear", "tall", "a.T"
    )
    m, k, n = (sampler.sample_size(32, 8192) for _ in range(3))
    batch: list[int] = []
    match variant:
        case "skinny":
            m = sampler.sample_size(1, 16)
        case "tall":
            m, k, n = (
                sampler.sample_size(4096, 2**20),
                sampler.sample_size(3, 256),
                sampler.sample_size(1, 64),
            )
        case "deep":
            m, k, n = (
                sampler.sample_size(2, 128),
                sampler.sample_size(4096, 2**20),
                sampler.sample_size(2, 128),
            )
        case "batched":
            batch = [sampler.sample_size(2, 1024)]
            m, k, n = (sampler.sample_size(4, 1024) for _ in range(3))
    a, b, count = normal_input(*batch, m, k), normal_input(*batch, k, n), math.prod(batch) * m * n
    name = f"matmul {format_shape(a.shape)} {format_shape(b.shape)}"
    base_case = BaseCase(name, lambda ops, a, b: a @ b, [a, b], count, 2 * count * k)
    if variant == "linear":
        return replace(
            base_case,
            name=f"linear [{m},{k}] to {n}",
            function=lambda ops, *xs: ops.linear(*xs),
            inputs=[a, weight_input(n, k), normal_input(n)],
        )
    if variant == "a.T":
        return replace(
            base_case,
            name=f"matmul [{k},{m}].T [{k},{n}]",
            function=lambda ops, a, b: ops.permute(a, (1, 0)) @ b,
            inputs=[normal_input(k, m), b],
        )
    return base_case


def _sample_image_shape(sampler: Sampler) -> tuple[int, int, int, int]:
    height = sampler.sample_size(7, 256)
    width = height if sampler.sample_bernoulli(0.7) else sampler.sample_size(7, 256)
    return sampler.sample_size(1, 128), sampler.sample_size(3, 512), height, width


def sample_convolution(sampler: Sampler) -> BaseCase:
    variant = sampler.choose_round_robin(
        "3x3", "strided", "1x1", "depthwise", "grouped", "stem", "dilated"
    )
    batch, channels, height, width = _sample_image_shape(sampler)
    filters, kernel, stride, dilation, groups = sampler.sample_size(8, 512), 3, 1, 1, 1
    match variant:
        case "strided":
            kernel, stride = sampler.choice([1, 3, 3, 5]), 2
        case "1x1":
            kernel = 1
        case "depthwise":
            filters = groups = channels
            kernel, stride = sampler.choice([3, 3, 5, 7]), sampler.choice([1, 1, 2])
        case "grouped":
            groups = sampler.sample_size(2, 32)
            channels, filters = (
                groups * sampler.sample_size(2, 32),
                groups * sampler.sample_size(2, 32),
            )
        case "stem":
            channels, filters = sampler.choice([1, 3]), sampler.sample_size(8, 96)
            kernel, stride = sampler.choice([3, 5, 7]), sampler.choice([1, 2])
        case "dilated":
            dilation = sampler.choice([2, 4])
    x, w = (
        normal_input(batch, channels, height, width),
        weight_input(filters, channels // groups, kernel, kernel),
    )
    count = batch * filters * math.ceil(height / stride) * math.ceil(width / stride)
    settings = {"s": stride, "d": dilation, "g": groups}
    label = "".join(f" {letter}{value}" for letter, value in settings.items() if value > 1)
    return BaseCase(
        f"conv {format_shape(x.shape)} to {filters} k{kernel}{label}",
        lambda ops, x, w: ops.conv2d(x, w, None, stride, kernel // 2 * dilation, dilation, groups),
        [x, w],
        count,
        2 * count * math.prod(w.shape[1:]),
        strided_axis_order=_CHANNELS_LAST,
    )


def sample_pooling(sampler: Sampler) -> BaseCase:
    name = sampler.choose_round_robin(
        "max_pool2d", "avg_pool2d", "max_pool2d", "avg_pool2d", "global"
    )
    x = normal_input(*_sample_image_shape(sampler))
    if name == "global":
        label = f"global average pool {format_shape(x.shape)}"
        return BaseCase(
            label, lambda ops, x: ops.global_avg_pool2d(x), [x], strided_axis_order=_CHANNELS_LAST
        )
    window = sampler.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 2, 0), (4, 4, 0), (5, 1, 2)])
    return BaseCase(
        "{} {} k{} s{} p{}".format(name, format_shape(x.shape), *window),
        lambda ops, x: getattr(ops, name)(x, *window),
        [x],
        strided_axis_order=_CHANNELS_LAST,
    )


def sample_attention(sampler: Sampler) -> BaseCase:
    variant = sampler.choose_round_robin(
        "self", "causal", "decoding", "cross", "causal", "decoding"
    )
    batch, heads, width = (
        sampler.sample_size(1, 32),
        sampler.sample_size(1, 32),
        sampler.choice([32, 64, 64, 80, 128]),
    )
    queries = keys = sampler.sample_size(16, 4096)
    if variant == "decoding":
        queries, keys = 1, sampler.sample_size(64, 32768)
    if variant == "cross":
        keys = sampler.sample_size(16, 4096)
    query, key = normal_input(batch, heads, queries, width), normal_input(batch, heads, keys, width)
    return BaseCase(
        f"attention {variant} {format_shape(query.shape)}" + f" {keys} keys" * (keys != queries),
        lambda ops, *xs: ops.scaled_dot_product_attention(*xs, is_causal=variant == "causal"),
        [query, key, key],
        flops=4 * math.prod(query.shape) * keys,
        strided_axis_order=_HEADS_LAST,
    )


def sample_lookup(sampler: Sampler) -> BaseCase:
    count = sampler.sample_size(8, 65536)
    if sampler.choose_round_robin(True, False):
        classes = sampler.sample_size(2, 131072)
        inputs = [normal_input(count, classes), index_input(count, index_limit=classes)]
        name = f"cross_entropy [{count},{classes}]"
        return BaseCase(name, lambda ops, x, labels: ops.cross_entropy(x, labels), inputs)
    rows, width = sampler.sample_size(64, 131072), sampler.sample_size(8, 4096)
    inputs = [normal_input(rows, width), index_input(count, index_limit=rows)]
    name = f"embedding {count} of [{rows},{width}]"
    return BaseCase(name, lambda ops, table, i: ops.embedding(i, table), inputs, count * width)


FAMILIES = [
    sample_elementwise,
    sample_reduction,
    sample_movement,
    sample_normalization,
    sample_ordering,
    sample_matmul,
    sample_convolution,
    sample_pooling,
    sample_attention,
    sample_lookup,
]


def list_cases(selection: Selection) -> list[Case]:
    sampler = Sampler(selection.seed)
    sampler.max_elements = MAX_ELEMENTS >> (9 if selection.shrink else 0)
    max_flops = _MAX_FLOPS / (5000 if selection.shrink else 1)
    cases: dict[str, Case] = {}
    while len(cases) < selection.count:
        round_index, family_index = divmod(len(cases), len(FAMILIES))
        family, sampler.round_index = FAMILIES[family_index], selection.seed + round_index
        base_case = family(sampler)
        case = apply_variant(sampler, base_case, family.__name__.removeprefix("sample_"))
        elements = max(base_case.result_size, *(math.prod(item.shape) for item in case.inputs))
        flops = base_case.flops * (3 if case.kind is Kind.BACKWARD else 1)
        if elements <= sampler.max_elements and flops <= max_flops:
            cases[case.name] = case
    return list(cases.values())
