"""Neural network functions that are not elementwise."""

from support import FLOATS, INTEGERS, NUMERIC_DTYPES

from cases.case import (
    CallForm,
    Input,
    Operation,
    make_constant_dtype_rule,
    make_index_input,
    make_mask_input,
)

VARIANCE = Input("k", (0.5, 2))
PIXEL_COUNT = "n*h*w"


def make_layer_op(
    name, rounding_count, *forms, dtypes=FLOATS, checks_second_derivative=True, **inputs
):
    """Each of `forms` is the argument list of a call to F.`name`, with optional input overrides."""
    forms = [CallForm(form) if isinstance(form, str) else form for form in forms]
    for form in forms:
        form.expression = f"F.{name}({form.expression})"
    return Operation(
        f"F.{name}",
        forms,
        dtypes,
        rounding_count=rounding_count,
        inputs=inputs,
        checks_second_derivative=checks_second_derivative,
    )


OPERATIONS = [
    make_layer_op("softmax", "m", "x, dim=-1", "x, dim=0", "x, dim=1"),
    make_layer_op("log_softmax", "m", "x, dim=-1", "x, dim=0", "x, dim=1"),
    make_layer_op(
        "softmax_backward",
        "m",
        "x, y, dim=-1",
        "x, y, dim=1",
        y="any",
        checks_second_derivative=False,
    ),
    make_layer_op(
        "linear",
        "m+b*n",
        "x, weight, bias",
        "x, weight",
        CallForm("x, weight, bias", x="m"),
        x="b n m",
        weight="k m",
        bias="k",
        dtypes=NUMERIC_DTYPES,
    ),
    make_layer_op(
        "layer_norm",
        "m+b*n",
        "x, (m,), weight, bias",
        "x, (b, m), eps=0.01",
        "x, (m,), weight",
        x="n b m",
        weight="m",
        bias="m",
    ),
    make_layer_op(
        "rms_norm", "m+b*n", "x, (m,), weight", "x, (b, m), eps=0.01", x="n b m", weight="m"
    ),
    make_layer_op(
        "group_norm",
        "3*h*w+n*h*w",
        "x, 2, weight, bias",
        "x, 1, eps=0.01",
        CallForm("x, 6, weight", x="n 6 m"),
        CallForm("x, 2, weight, bias", x="n 6"),
        x="n 6 h w",
        weight="6",
        bias="6",
    ),
    make_layer_op(
        "batch_norm",
        PIXEL_COUNT,
        "x, None, None, weight, bias, training=True",
        "x, mu, variance, weight, bias",
        CallForm("x, None, None, training=True, eps=0.01", x="n k"),
        x="n k h+1 w",
        mu="k",
        variance=VARIANCE,
        weight="k",
        bias="k",
    ),
    make_layer_op(
        "conv1d",
        "n*m",
        "x, weight, bias, padding=1",
        CallForm("x, weight, stride=2, dilation=2, groups=2", weight="6 2 3"),
        CallForm("x, weight, padding=4", x="4 m"),
        x="n 4 m",
        weight="k 4 3",
        bias="k",
        checks_second_derivative=False,
    ),
    make_layer_op(
        "conv2d",
        PIXEL_COUNT,
        "x, weight, bias, padding=1",
        CallForm("x, weight, stride=(2, 3), padding=(0, 2), dilation=(2, 1)", weight="k 4 2 3"),
        CallForm("x, weight, groups=2", x="n 6 h w", weight="4 3 1 1"),
        CallForm("x, weight, stride=2, padding=1, groups=4", weight="8 1 3 3"),
        CallForm("x, weight, bias, padding=3", x="1 h w", weight="k 1 2 2"),
        x="n 4 h w",
        weight="k 4 3 3",
        bias="k",
    ),
    make_layer_op(
        "conv_transpose2d",
        PIXEL_COUNT,
        "x, weight, bias, stride=2, padding=1, output_padding=1",
        CallForm("x, weight, stride=(1, 3), dilation=(2, 1), groups=2", weight="4 3 2 2"),
        CallForm("x, weight, stride=2, padding=2, groups=4", weight="4 1 2 2"),
        x="n 4 h w",
        weight="4 3 3 3",
        bias="3",
        checks_second_derivative=False,
    ),
    make_layer_op(
        "max_pool2d",
        0,
        "x, 3, 2, 1",
        "x, 2",
        "x, (2, 3), (1, 2), dilation=2, ceil_mode=True",
        CallForm("x, 2, 3, 1, ceil_mode=True", x=Input("b h w", distinct=True)),
        x=Input("n 1 h w", distinct=True),
    ),
    make_layer_op(
        "avg_pool2d",
        9,
        "x, 3, 2, 1",
        "x, 2",
        "x, (2, 3), 2, 1, ceil_mode=True",
        CallForm("x, 3, (1, 3), 1, ceil_mode=True, count_include_pad=False", x="b h w"),
        x="n b h w",
    ),
    make_layer_op("adaptive_avg_pool2d", "h*w", "x, 1", "x, (3, 5)", "x, (h, 13)", x="n b h w"),
    Operation(
        "F.interpolate",
        [
            CallForm("F.interpolate(x, scale_factor=(2, 3))", 6),
            CallForm("F.interpolate(x, (5, 13))", 4),
            CallForm("F.interpolate(x, scale_factor=1.5)", 2, x="n b m"),
        ],
        inputs=dict(x="n b h w"),
    ),
    make_layer_op(
        "interpolate",
        "h*w",
        "x, scale_factor=2, mode='bilinear'",
        "x, (5, 13), mode='bilinear', align_corners=True",
        "x, scale_factor=(0.7, 1.3), mode='bilinear'",
        "x, scale_factor=(1.05, 2), mode='bilinear'",
        CallForm("x, scale_factor=65, mode='linear'", x="n b w"),
        CallForm("x, 1, mode='linear', align_corners=True", x="n b w"),
        CallForm("x, (3, h, 4), mode='trilinear'", x="n 2 b h w"),
        x="n b h w",
    ),
    make_layer_op(
        "scaled_dot_product_attention",
        "m*k",
        "query, key, value",
        "query, key, value, is_causal=True, scale=0.3",
        CallForm("query, key, value, attn_mask=c", c=make_mask_input("n m")),
        CallForm("query, key, value, enable_gqa=True", query="2*b n k"),
        CallForm("query, key, value, attn_mask=bias", bias="b 1 m"),
        query="b n k",
        key="b m k",
        value="b m w",
    ),
    Operation(
        "F.embedding",
        [CallForm("F.embedding(i, x)", "b*n", i=make_index_input("b n", 0, "m"), x="m k")],
    ),
    Operation(
        "F.one_hot",
        [CallForm("F.one_hot(x, k)", x=Input("b n", (0, "k")))],
        INTEGERS,
        get_result_dtype=make_constant_dtype_rule("int64"),
    ),
    make_layer_op(
        "binary_cross_entropy_with_logits",
        "n*m+4",
        "x, y",
        "x, y, weight, reduction='none'",
        "x, y, reduction='sum', pos_weight=weight",
        CallForm("x, c", c=make_mask_input("n m")),
        x="n m",
        y=Input("n m", (0, 1)),
        weight=Input("m", (0.5, 2)),
    ),
    make_layer_op(
        "cross_entropy",
        "m+n",
        "x, labels",
        "x, labels, weight=weight, ignore_index=1, label_smoothing=0.25",
        CallForm("x, labels, reduction='none'", x="n m b", labels=make_index_input("n b", 0, "m")),
        CallForm("x, y, weight=weight, label_smoothing=0.25", y=Input("n m", (0, 1))),
        CallForm("x, labels, reduction='sum'", x="m", labels=make_index_input("", 0, "m")),
        x="n m",
        labels=make_index_input("n", 0, "m"),
        weight=Input("m", (0.5, 2)),
    ),
]

# Explicit backward functions. The second-derivative tests of the layers cover their gradients.
BACKWARD_OPERATIONS = [
    make_layer_op("linear_backward", "m+b*n", "g, x, weight", g="b n k", x="b n m", weight="k m"),
    make_layer_op(
        "layer_norm_backward",
        "m+b*n",
        "g, x, (m,), weight",
        "g, x, (b, m), eps=0.01",
        g="n b m",
        x="n b m",
        weight="m",
    ),
    make_layer_op(
        "batch_norm_backward",
        PIXEL_COUNT,
        "g, x, None, None, weight, training=True",
        "g, x, mu, variance, weight",
        g="n k h+1 w",
        x="n k h+1 w",
        mu="k",
        variance=VARIANCE,
        weight="k",
    ),
    make_layer_op(
        "conv2d_backward",
        PIXEL_COUNT,
        CallForm("g, x, weight, padding=1", g="n k h w", weight="k 4 3 3"),
        CallForm("g, x, weight, stride=2, groups=4", g="n 4 h//2 w//2", weight="4 1 2 2"),
        x="n 4 h w",
    ),
]
for backward in BACKWARD_OPERATIONS:
    backward.has_gradient = backward.checks_second_derivative = False
OPERATIONS += BACKWARD_OPERATIONS
