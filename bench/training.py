"""Four networks, each a loss of (data, labels, *parameters) and the inputs that it takes."""

from itertools import islice, pairwise

from case import Array, Function, Input, Ops, index_input, normal_input, weight_input

Network = tuple[Function, list[Input]]


def _make_layer_inputs(*shape: int) -> list[Input]:
    return [weight_input(*shape), Input(shape[:1], scale=0.01)]


def _make_norm_inputs(width: int) -> list[Input]:
    return [Input((width,), scale=0, shift=1), Input((width,), scale=0)]


def make_mlp(batch: int) -> Network:
    def loss(ops: Ops, x: Array, labels: Array, *p: Array) -> Array:
        x = ops.relu(ops.linear(x, p[0], p[1]))
        x = ops.relu(ops.linear(x, p[2], p[3]))
        return ops.cross_entropy(ops.linear(x, p[4], p[5]), labels)

    parameters = (
        _make_layer_inputs(256, 784) + _make_layer_inputs(256, 256) + _make_layer_inputs(10, 256)
    )
    return loss, [normal_input(batch, 784), index_input(batch, index_limit=10), *parameters]


def make_cnn(batch: int) -> Network:
    def block(ops: Ops, x: Array, *p: Array) -> Array:
        x = ops.batch_norm(ops.conv2d(x, p[0], p[1], padding=1), p[2], p[3])
        return ops.max_pool2d(ops.relu(x), 2, 2, 0)

    def loss(ops: Ops, x: Array, labels: Array, *p: Array) -> Array:
        x = block(ops, block(ops, x, *p[:4]), *p[4:8])
        return ops.cross_entropy(ops.linear(ops.reshape(x, (batch, -1)), *p[8:]), labels)

    parameters = (
        _make_layer_inputs(32, 1, 3, 3)
        + _make_norm_inputs(32)
        + _make_layer_inputs(64, 32, 3, 3)
        + _make_norm_inputs(64)
    )
    parameters += _make_layer_inputs(10, 64 * 7 * 7)
    return loss, [normal_input(batch, 1, 28, 28), index_input(batch, index_limit=10), *parameters]


def make_encoder(batch: int, tokens: int, layers: int, width: int = 256, heads: int = 4) -> Network:
    per_layer = (
        _make_norm_inputs(width)
        + _make_layer_inputs(3 * width, width)
        + _make_layer_inputs(width, width)
    )
    per_layer += (
        _make_norm_inputs(width)
        + _make_layer_inputs(4 * width, width)
        + _make_layer_inputs(width, 4 * width)
    )
    count = len(per_layer)

    def attend(ops: Ops, x: Array, *p: Array) -> Array:
        packed = ops.reshape(ops.linear(x, p[0], p[1]), (batch, tokens, 3, heads, -1))
        query, key, value = ops.unbind(ops.permute(packed, (2, 0, 3, 1, 4)))
        x = ops.permute(ops.scaled_dot_product_attention(query, key, value), (0, 2, 1, 3))
        return ops.linear(ops.reshape(x, (batch, tokens, width)), p[2], p[3])

    def layer(ops: Ops, x: Array, *p: Array) -> Array:
        x = x + attend(ops, ops.layer_norm(x, p[0], p[1]), *p[2:6])
        hidden = ops.gelu(ops.linear(ops.layer_norm(x, p[6], p[7]), p[8], p[9]))
        return x + ops.linear(hidden, p[10], p[11])

    def loss(ops: Ops, x: Array, labels: Array, *p: Array) -> Array:
        for i in range(layers):
            x = layer(ops, x, *p[i * count : (i + 1) * count])
        return ops.cross_entropy(ops.reshape(ops.linear(x, *p[-2:]), (-1, width)), labels)

    data = [normal_input(batch, tokens, width), index_input(batch * tokens, index_limit=width)]
    return loss, data + layers * per_layer + _make_layer_inputs(width, width)


def make_unet(batch: int, image_size: int, widths: list[int], classes: int = 4) -> Network:
    def loss(ops: Ops, x: Array, labels: Array, *parameters: Array) -> Array:
        p = iter(parameters)

        def block(x: Array) -> Array:
            for _ in range(2):
                x = ops.relu(ops.batch_norm(ops.conv2d(x, next(p), padding=1), *islice(p, 2)))
            return x

        skips = []
        for _ in widths[1:]:
            skips.append(block(x))
            x = ops.max_pool2d(skips[-1], 2, 2, 0)
        x = block(x)
        for skip in reversed(skips):
            x = block(ops.cat([skip, ops.conv_transpose2d(x, *islice(p, 2), stride=2)], 1))
        return ops.cross_entropy(ops.conv2d(x, *p), labels)

    def make_block_inputs(inputs: int, width: int) -> list[Input]:
        return [
            x
            for n in (inputs, width)
            for x in (weight_input(width, n, 3, 3), *_make_norm_inputs(width))
        ]

    parameters = [x for pair in pairwise([3, *widths]) for x in make_block_inputs(*pair)]
    for in_channels, width in pairwise(reversed(widths)):
        parameters += [weight_input(in_channels, width, 2, 2), Input((width,), scale=0.01)]
        parameters += make_block_inputs(2 * width, width)
    data = [
        normal_input(batch, 3, image_size, image_size),
        index_input(batch, image_size, image_size, index_limit=classes),
    ]
    return loss, data + parameters + _make_layer_inputs(classes, widths[0], 1, 1)
