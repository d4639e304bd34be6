"""Reductions, scans, sorting and matrix multiplication."""

from support import NUMERIC_DTYPES

from cases.case import (
    CallForm,
    Input,
    Operation,
    get_accumulator_dtype,
    get_floating_dtype,
    make_constant_dtype_rule,
)

DISTINCT = Input(distinct=True)
ELEMENT_COUNT = "b*n*m"


def make_axis_forms(name, options=""):
    return [
        f"{name}(x)",
        f"{name}(x, axis=-1{options})",
        f"{name}(x, axis=(0, 2), keepdims=True)",
        f"{name}(x, axis=1{options})",
    ]


def make_arg_reduction_op(name):
    forms = [f"{name}(x)", f"{name}(x, axis=-1)", f"{name}(x, axis=1, keepdims=True)"]
    return Operation(
        name,
        forms,
        get_result_dtype=make_constant_dtype_rule("int64"),
        inputs=dict(x=Input(step=1 / 4)),
    )


def make_sort_forms(name):
    return [f"{name}(x)", f"{name}(x, descending=True)", f"{name}(x, axis=1)"]


def make_matmul_form(expression, rounding_count, x, y):
    return CallForm(expression, rounding_count, x=x, y=y)


OPERATIONS = [
    Operation(
        "sum",
        [*make_axis_forms("sum"), "sum(x, axis=())"],
        get_result_dtype=get_accumulator_dtype,
        rounding_count=ELEMENT_COUNT,
    ),
    Operation(
        "mean",
        make_axis_forms("mean"),
        get_result_dtype=get_floating_dtype,
        rounding_count=ELEMENT_COUNT,
    ),
    Operation(
        "prod",
        [
            CallForm("prod(x, axis=0)", x="k n"),
            "prod(x, axis=0, keepdims=True)",
            CallForm("prod(x)", x="k"),
        ],
        get_result_dtype=get_accumulator_dtype,
        rounding_count="k",
        checks_second_derivative=True,
    ),
    Operation("max", make_axis_forms("max"), inputs=dict(x=DISTINCT)),
    Operation("min", make_axis_forms("min"), inputs=dict(x=DISTINCT)),
    *(
        Operation(
            name,
            [f"{name}(x, axis=0)", CallForm(f"{name}(x, axis=-1)", x=Input("n b", (0, 2), 1))],
            get_result_dtype=make_constant_dtype_rule("bool"),
            inputs=dict(x=Input("b n m", (0, 2), 1)),
        )
        for name in ("any", "all")
    ),
    Operation(
        "var",
        make_axis_forms("var", ", correction=1"),
        get_result_dtype=get_floating_dtype,
        rounding_count=ELEMENT_COUNT,
        checks_second_derivative=True,
    ),
    Operation(
        "std",
        make_axis_forms("std", ", correction=1"),
        get_result_dtype=get_floating_dtype,
        rounding_count=ELEMENT_COUNT,
        checks_second_derivative=True,
    ),
    Operation(
        "logsumexp",
        make_axis_forms("logsumexp"),
        get_result_dtype=get_floating_dtype,
        rounding_count=ELEMENT_COUNT,
        checks_second_derivative=True,
    ),
    make_arg_reduction_op("argmax"),
    make_arg_reduction_op("argmin"),
    Operation(
        "cumulative_sum",
        [
            "cumulative_sum(x, axis=-1)",
            "cumulative_sum(x, axis=1, include_initial=True)",
            CallForm("cumulative_sum(x)", x="n"),
        ],
        get_result_dtype=get_accumulator_dtype,
        rounding_count="m",
        inputs=dict(x="b n m"),
        checks_second_derivative=True,
    ),
    Operation("sort", make_sort_forms("sort"), inputs=dict(x=Input("b n m", distinct=True))),
    Operation(
        "argsort",
        make_sort_forms("argsort"),
        get_result_dtype=make_constant_dtype_rule("int64"),
        inputs=dict(x=Input("b n m", step=1)),
    ),
    Operation(
        "topk",
        ["topk(x, k)", "topk(x, 2, axis=0, largest=False)"],
        get_result_dtype=lambda dtype: (dtype, "int64"),
        inputs=dict(x=Input("b n m", distinct=True)),
    ),
    Operation(
        "matmul",
        [
            make_matmul_form("matmul(x, y)", "m+n", "n m", "m m"),
            make_matmul_form("x @ y", "m", "b n m", "b m k+4"),
            make_matmul_form("x.mT @ y", "m+n", "n m", "b n m"),
            make_matmul_form("x @ y.mT", "m*b", "b 1 n m", "2 m m"),
            make_matmul_form("x @ y", "m*b", "b n m", "m"),
            make_matmul_form("matmul(x, y)", "m", "n", "b n m"),
            make_matmul_form("x @ y[::-1]", "n", "n", "n"),
        ],
        NUMERIC_DTYPES,
        checks_second_derivative=True,
    ),
    Operation(
        "vecdot",
        [
            make_matmul_form("vecdot(x, y)", "m", "b n m", "n m"),
            make_matmul_form("vecdot(x, y, axis=-2)", "m", "b n m", "n 1"),
        ],
        NUMERIC_DTYPES,
    ),
    Operation(
        "tensordot",
        [
            make_matmul_form("tensordot(x, y)", "b*m", "n b m", "b m k"),
            make_matmul_form("tensordot(x, y, axes=((2, 0), (0, 1)))", "b*m", "b n m", "m b k"),
            make_matmul_form("tensordot(x, y, axes=0)", "n*k", "n k", "m"),
        ],
        NUMERIC_DTYPES,
    ),
]
