"""The fixed suite, with Treadle's target time for each case on an H100."""

from dataclasses import replace

import training
from case import Case, Function, Input, Kind, Selection, format_shape, normal_input, weight_input

# In microseconds: one for both back ends, or a pair for WebGPU and CUDA.
TargetTime = float | tuple[float | None, float]


def list_cases(selection: Selection) -> list[Case]:
    shrink = 16 if selection.shrink else 1
    groups = {
        "memory": _list_memory_cases,
        "compute": _list_compute_cases,
        "steps": _list_step_cases,
    }
    return [replace(case, group=name) for name, group in groups.items() for case in group(shrink)]


def _make_targets(microseconds: TargetTime) -> dict[str, float]:
    pair = microseconds if isinstance(microseconds, tuple) else (microseconds, microseconds)
    return {name: item * 1e-6 for name, item in zip(("webgpu", "cuda"), pair, strict=True) if item}


def _make_case(name: str, target_time: TargetTime, function: Function, *inputs: Input) -> Case:
    return Case(
        f"{name} {format_shape(inputs[0].shape)}",
        function,
        inputs,
        targets=_make_targets(target_time),
    )


def _list_memory_cases(shrink: int) -> list[Case]:
    long_vector = normal_input(2**26 // shrink**2)
    short_rows = normal_input(2**24 // shrink**2, 4)
    matrix, row = normal_input(16384 // shrink, 4096 // shrink), normal_input(4096 // shrink)
    square, vector = normal_input(8192 // shrink, 8192 // shrink), normal_input(8192 // shrink)
    channels = normal_input(64 // shrink)
    images = normal_input(64 // shrink, 64 // shrink, 112, 112)
    groups = 128 // shrink
    return [
        _make_case("add", 275, lambda ops, x, y: x + y, long_vector, long_vector),
        _make_case(
            "gelu(x*y+w)*sigmoid(y)",
            275,
            lambda ops, x, y, w: ops.gelu(x * y + w, approximate="tanh") * ops.sigmoid(y),
            *(matrix, matrix, row),
        ),
        _make_case("sum", 95, lambda ops, x: ops.sum(x, 0), long_vector),
        _make_case("sum axis 0", 98, lambda ops, x: ops.sum(x, 0), matrix),
        _make_case("sum axis 1", 120, lambda ops, x: ops.sum(x, 1), short_rows),
        _make_case("argmax axis 1", 97, lambda ops, x: ops.argmax(x, 1), matrix),
        _make_case("transpose", 192, lambda ops, x: ops.contiguous(ops.permute(x, (1, 0))), square),
        _make_case("concat axis 1", 375, lambda ops, x, y: ops.cat([x, y], 1), matrix, matrix),
        _make_case("softmax axis 1", 185, lambda ops, x: ops.softmax(x, 1), matrix),
        _make_case("softmax axis 0", 300, lambda ops, x: ops.softmax(x, 0), matrix),
        _make_case("layer norm", 185, lambda ops, *xs: ops.layer_norm(*xs), matrix, row, row),
        _make_case(
            "batch norm", 230, lambda ops, *xs: ops.batch_norm(*xs), images, channels, channels
        ),
        _make_case("max pool 3x3 s2 p1", 95, lambda ops, x: ops.max_pool2d(x, 3, 2, 1), images),
        _make_case("average pool 2x2", 95, lambda ops, x: ops.avg_pool2d(x, 2, 2, 0), images),
        _make_case(
            "depthwise conv 3x3",
            39,
            lambda ops, x, w: ops.conv2d(x, w, padding=1, groups=groups),
            *(normal_input(32 // shrink, groups, 56, 56), weight_input(groups, 1, 3, 3)),
        ),
        _make_case("matrix-vector", 97, lambda ops, a, x: a @ x, square, vector),
    ]


def _list_compute_cases(shrink: int) -> list[Case]:
    def matmul(size: int, target_time: TargetTime) -> Case:
        square = normal_input(size // shrink, size // shrink)
        return _make_case("matmul", target_time, lambda ops, a, b: a @ b, square, square)

    def in_float16(case: Case, target_time: TargetTime) -> Case:
        inputs = [replace(item, dtype="float16") for item in case.inputs]
        return replace(
            case, name=f"{case.name} f16", inputs=inputs, targets=_make_targets(target_time)
        )

    channels = 128 // shrink
    conv = _make_case(
        "conv 3x3",
        (780, 345),
        lambda ops, x, w: ops.conv2d(x, w, padding=1),
        *(normal_input(32 // shrink, channels, 56, 56), weight_input(channels, channels, 3, 3)),
    )
    heads = [normal_input(max(8 // shrink, 1), 16 // shrink, 2048 // shrink, 64)] * 3
    attention = _make_case(
        "attention", (4000, 1990), lambda ops, *x: ops.scaled_dot_product_attention(*x), *heads
    )
    large = matmul(4096, (2950, 1330))
    in_float32 = [matmul(256, (8, 6)), matmul(1024, (64, 28)), large, conv, attention]
    # WebGPU cannot use tensor cores, so float16 convolution and attention have no target there.
    return [
        *in_float32,
        in_float16(large, (2950, 208)),
        in_float16(conv, (None, 112)),
        in_float16(attention, (None, 321)),
    ]


def _list_step_cases(shrink: int) -> list[Case]:
    def make_add_case(name: str, size: int, kind: Kind, target_time: TargetTime) -> Case:
        return Case(
            name,
            lambda ops, x: x + x,
            [normal_input(size)],
            kind,
            targets=_make_targets(target_time),
        )

    def transfer(verb: str, kind: Kind) -> Case:
        size = 2**28 // shrink**2
        case = make_add_case(
            f"{verb} {size >> 20} MiB", size // 4, kind, (size / 12e3, size / 16e3)
        )
        return replace(case, transferred_bytes=size)

    cnn = training.make_cnn(128 // shrink)
    encoder = training.make_encoder(16 // shrink, 128 // shrink, layers=max(4 // shrink, 1))
    return [
        Case(
            "step: MLP",
            *training.make_mlp(128 // shrink),
            Kind.STEP,
            targets=_make_targets((60, 40)),
        ),
        Case("step: CNN", *cnn, Kind.STEP, targets=_make_targets((370, 185))),
        Case("step: encoder", *encoder, Kind.STEP, targets=_make_targets((2000, 1000))),
        _make_case(
            "small add", 3.5, lambda ops, x, y: x + y, normal_input(1024), normal_input(1024)
        ),
        make_add_case("one operation and a read-back", 1, Kind.READ_BACK, (50, 12)),
        transfer("upload", Kind.UPLOAD),
        transfer("download", Kind.READ_BACK),
        make_add_case("start of Python to first result", 1, Kind.START, (0.8e6, 1e6)),
        Case(
            "first compiled CNN step, empty cache",
            *cnn,
            Kind.FIRST_STEP,
            targets=_make_targets((4e6, 6e6)),
        ),
    ]
