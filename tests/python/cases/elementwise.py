"""Elementwise functions, operators, conversions and activations."""

from support import DTYPES, FLOATS, INTEGERS, NUMERIC_DTYPES

from cases.case import (
    CallForm,
    Input,
    Operation,
    get_floating_dtype,
    make_constant_dtype_rule,
    make_mask_input,
)

BITWISE_DTYPES = (*INTEGERS, "bool")
POSITIVE = Input(bounds=(0.25, 2))
UNIT = Input(bounds=(-0.75, 0.75))
DIVISOR = Input("broadcastable", (0.25, 2), step=1 / 32)  # no float input is a multiple of it
SHIFT_COUNT = Input("broadcastable", (0, 40))
SMALL_INTEGERS = Input(bounds=(-1, 2), step=1)  # so that zeros and equal pairs are common


def make_binary_forms(name, symbol=None):
    return [f"{name}(x, y)", f"x {symbol} y"] if symbol else [f"{name}(x, y)"]


def make_math_op(name, x="any"):
    return Operation(
        name,
        [f"{name}(x)"],
        get_result_dtype=get_floating_dtype,
        rounding_count=1,
        inputs=dict(x=x),
    )


def make_predicate_op(name, forms):
    return Operation(
        name,
        forms,
        get_result_dtype=make_constant_dtype_rule("bool"),
        inputs=dict(x=SMALL_INTEGERS, y=SMALL_INTEGERS),
    )


def make_activation_op(name, *options):
    forms = [f"{name}(x)", *(f"{name}(x, {option})" for option in options)]
    return Operation(name, forms, get_result_dtype=get_floating_dtype, rounding_count=4)


def make_rounding_op(name):
    return Operation(
        name, [f"{name}(x)"], get_result_dtype=lambda d: "float32" if d == "bool" else d
    )


def make_conversion_op(dtype):
    return Operation(
        "astype",
        [
            CallForm(f"astype(x, {dtype})", x=Input(bounds=(-300, 300), step=4)),
            f"astype(x, {dtype})",
        ],
        get_result_dtype=make_constant_dtype_rule(dtype),
        has_gradient=False,  # finite differences of a rounding function are meaningless
    )


COMPARISONS = dict(
    equal="==", not_equal="!=", less="<", less_equal="<=", greater=">", greater_equal=">="
)
FANN_ACTIVATIONS = (
    "linear sigmoid sigmoid_symmetric gaussian gaussian_symmetric elliott elliott_symmetric sin "
)
FANN_ACTIVATIONS += "sin_symmetric cos cos_symmetric linear_piece linear_piece_symmetric threshold "
FANN_ACTIVATIONS += "threshold_symmetric"

OPERATIONS = [
    Operation("add", make_binary_forms("add", "+")),
    Operation("subtract", [*make_binary_forms("subtract", "-"), "3 - x"], NUMERIC_DTYPES),
    Operation("multiply", make_binary_forms("multiply", "*")),
    Operation(
        "divide",
        make_binary_forms("divide", "/"),
        get_result_dtype=get_floating_dtype,
        rounding_count=1,
    ),
    Operation(
        "floor_divide",
        make_binary_forms("floor_divide", "//"),
        NUMERIC_DTYPES,
        inputs=dict(y=DIVISOR),
    ),
    Operation(
        "remainder", make_binary_forms("remainder", "%"), NUMERIC_DTYPES, inputs=dict(y=DIVISOR)
    ),
    Operation(
        "pow",
        [*make_binary_forms("pow", "**"), "x ** 2", "3 ** y"],
        NUMERIC_DTYPES,
        rounding_count=1,
        inputs=dict(x=POSITIVE, y=Input("broadcastable", (0, 2))),
    ),
    Operation("fma", ["fma(x, y, z)"], NUMERIC_DTYPES, rounding_count=2),
    Operation("maximum", make_binary_forms("maximum")),
    Operation("minimum", make_binary_forms("minimum")),
    Operation(
        "clip",
        ["clip(x, y, z)", "clip(x, 0, 1)", "clip(x, min=y)", "clip(x, max=1)"],
        NUMERIC_DTYPES,
        inputs=dict(
            y=Input("broadcastable", (-1, 0.5), 1 / 32), z=Input("broadcastable", (0.5, 2), 1 / 32)
        ),
    ),
    Operation("where", ["where(c, x, y)"], inputs=dict(c=make_mask_input("any"))),
    Operation("copysign", make_binary_forms("copysign"), get_result_dtype=get_floating_dtype),
    Operation("positive", ["positive(x)", "+x", "real(x)", "conj(x)"], NUMERIC_DTYPES),
    Operation("negative", ["negative(x)", "-x"], NUMERIC_DTYPES),
    Operation("abs", ["abs(x)"], NUMERIC_DTYPES),
    Operation("sign", ["sign(x)"], NUMERIC_DTYPES),
    Operation("square", ["square(x)"], NUMERIC_DTYPES),
    # NumPy would step in float64, so test_special_values.py tests the step size.
    Operation("nextafter", ["nextafter(x, x)"], get_result_dtype=get_floating_dtype),
    *map(make_rounding_op, ["ceil", "floor", "round", "trunc"]),
    *map(
        make_math_op,
        ["exp", "expm1", "sin", "cos", "atan", "sinh", "cosh", "tanh", "asinh", "erf"],
    ),
    *(
        make_math_op(name, POSITIVE)
        for name in ["reciprocal", "sqrt", "rsqrt", "log", "log2", "log10"]
    ),
    *(make_math_op(name, UNIT) for name in ["log1p", "tan", "asin", "acos", "atanh"]),
    make_math_op("acosh", Input(bounds=(1.25, 2))),
    Operation(
        "atan2",
        make_binary_forms("atan2"),
        get_result_dtype=get_floating_dtype,
        rounding_count=1,
        inputs=dict(y=DIVISOR),
    ),
    Operation(
        "hypot", make_binary_forms("hypot"), get_result_dtype=get_floating_dtype, rounding_count=1
    ),
    Operation(
        "logaddexp",
        make_binary_forms("logaddexp"),
        get_result_dtype=get_floating_dtype,
        rounding_count=2,
    ),
    *(
        make_predicate_op(name, make_binary_forms(name, symbol))
        for name, symbol in COMPARISONS.items()
    ),
    *(
        make_predicate_op(name, make_binary_forms(name))
        for name in ["logical_and", "logical_or", "logical_xor"]
    ),
    *(
        make_predicate_op(name, [f"{name}(x)"])
        for name in ["logical_not", "isfinite", "isinf", "isnan"]
    ),
    make_predicate_op("signbit", ["signbit(x)"]),
    Operation("bitwise_and", make_binary_forms("bitwise_and", "&"), BITWISE_DTYPES),
    Operation("bitwise_or", make_binary_forms("bitwise_or", "|"), BITWISE_DTYPES),
    Operation("bitwise_xor", make_binary_forms("bitwise_xor", "^"), BITWISE_DTYPES),
    Operation("bitwise_invert", ["bitwise_invert(x)", "~x"], BITWISE_DTYPES),
    *(
        Operation(name, make_binary_forms(name, symbol), INTEGERS, inputs=dict(y=SHIFT_COUNT))
        for name, symbol in [("bitwise_left_shift", "<<"), ("bitwise_right_shift", ">>")]
    ),
    *map(make_conversion_op, (*DTYPES, "int64")),
    Operation("F.relu", ["F.relu(x)"], NUMERIC_DTYPES),
    make_activation_op("F.leaky_relu", "negative_slope=0.3"),
    make_activation_op("F.gelu", "approximate='tanh'"),
    make_activation_op("F.silu"),
    make_activation_op("F.sigmoid"),
    make_activation_op("F.tanh"),
    make_activation_op("F.softplus", "beta=2.0, threshold=3.0"),
    *(make_activation_op(f"fann.{name}", "steepness=0.75") for name in FANN_ACTIVATIONS.split()),
    Operation("F.dropout", ["random.seed(5) or F.dropout(x, 0.25)"], FLOATS, rounding_count=1),
    Operation(
        "F.mse_loss",
        [
            f"F.mse_loss(x, y{options})"
            for options in ("", ", reduction='sum'", ", reduction='none'")
        ],
        get_result_dtype=get_floating_dtype,
        rounding_count="b*n*m",
        inputs=dict(y="any"),
    ),
]
