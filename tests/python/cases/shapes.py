"""Data movement operations: views, concatenation, indexing, assignment and creation."""

from support import DTYPES, FLOATS, INTEGERS

from cases.case import CallForm, Operation, make_index_input, make_mask_input

RANK_3_INPUTS = dict(x="b n m", y="b n m")


def make_movement_op(name, *forms, checks_second_derivative=False):
    return Operation(
        name, list(forms), inputs=RANK_3_INPUTS, checks_second_derivative=checks_second_derivative
    )


def make_creation_op(name, *forms):
    return Operation(name, list(forms), has_gradient=False)


def make_random_op(name, arguments, dtypes, rounding_count=0):
    # The reference's `x` is always float64, so it gets the dtype under test by name.
    form = f"random.seed(5) or random.{name}({arguments}, dtype=case_dtype)"
    return Operation(
        f"random.{name}", [form], dtypes, rounding_count=rounding_count, has_gradient=False
    )


OPERATIONS = [
    Operation("reshape", ["reshape(x, (-1,))", "reshape(x, (m, b * n))"]),
    make_movement_op("permute_dims", "permute_dims(x, (2, 0, 1))"),
    make_movement_op("matrix_transpose", "matrix_transpose(x)", "x.mT", "x[0].T"),
    make_movement_op("moveaxis", "moveaxis(x, 0, -1)", "moveaxis(x, (0, 1), (2, 0))"),
    Operation("expand_dims", ["expand_dims(x, axis=0)", "expand_dims(x, axis=-2)"]),
    Operation("squeeze", ["squeeze(x, axis=1)", "squeeze(x, (-1, 1))"], inputs=dict(x="n 1 m 1")),
    Operation("broadcast_to", ["broadcast_to(y, (2, b, n, m))"]),
    Operation("broadcast_arrays", ["broadcast_arrays(x, y)"]),
    Operation("flip", ["flip(x)", "flip(x, axis=1)", "flip(x, axis=(0, -1))"]),
    make_movement_op("unstack", "unstack(x)", CallForm("unstack(x, axis=-1)", x="n 2")),
    make_movement_op(
        "concat",
        CallForm("concat([x, y, x], axis=1)", y="b k m"),
        CallForm("concat([x, y], axis=-1)", y="b n 1"),
        "concat([x, y], axis=None)",
        checks_second_derivative=True,
    ),
    Operation("stack", ["stack([x, y])", "stack([x, y], axis=-1)"], inputs=dict(y="any")),
    Operation("roll", ["roll(x, 5)", "roll(x, (-1, 30), axis=(1, 2))"]),
    Operation("tile", [CallForm("tile(x, (2, 1, 3))", 6), CallForm("tile(x, (2,))", 2)]),
    Operation("repeat", [CallForm("repeat(x, 3)", 3), CallForm("repeat(x, 2, axis=1)", 2)]),
    make_movement_op(
        "pad",
        "pad(x, 1)",
        "pad(x, ((0, 0), (0, 0), (3, 1)), constant_values=1)",
        checks_second_derivative=True,
    ),
    make_movement_op("tril", "tril(x)", "tril(x, k=-2)"),
    make_movement_op("triu", "triu(x)", "triu(x, k=3)"),
    Operation(
        "meshgrid",
        [CallForm("meshgrid(x, y)", "m"), CallForm("meshgrid(x, y, x, indexing='ij')", "m*n")],
        inputs=dict(x="n", y="m"),
    ),
    make_movement_op(
        "take",
        CallForm("take(x, i, axis=-1)", "k", i=make_index_input("k", "-m", "m")),
        CallForm("take(x, i, axis=0)", "k", i=make_index_input("k", "-b", "b")),
        CallForm("take(x, i)", "n", x="m", i=make_index_input("n", 0, "m")),
        checks_second_derivative=True,
    ),
    make_movement_op(
        "take_along_axis",
        CallForm("take_along_axis(x, i, axis=-1)", "k", i=make_index_input("b n k", "-m", "m")),
        CallForm("take_along_axis(x, i, axis=0)", "k", i=make_index_input("k 1 m", 0, "b")),
    ),
    Operation(
        "index_add",
        [
            CallForm("index_add(x, -1, i, y)", i=make_index_input("k", "-m", "m"), y="b n k"),
            CallForm("index_add(x, 0, i, 1)", i=make_index_input("k", 0, "b")),
            CallForm("index_add(x, 0, i, y)", x="k m", i=make_index_input("n", 0, "k"), y="n m"),
        ],
        FLOATS,
        rounding_count="k+n",
        inputs=RANK_3_INPUTS,
        checks_second_derivative=True,
    ),
    make_movement_op(
        "indexing",
        "x[-1, ::2, 1:]",
        "x[None, ..., ::-3, None]",
        CallForm(
            "x[i, :, j]",
            "k",
            i=make_index_input("k", "-b", "b"),
            j=make_index_input("2 1", "-m", "m"),
        ),
        CallForm("x[0, ..., j]", "k", j=make_index_input("k", 0, "m")),
        CallForm("x[i]", "k", i=make_index_input("2 k", 0, "b")),
        "x[:, 100:, -100:3]",
    ),
    make_movement_op(
        "assignment",
        CallForm("assign_at(x, at[-1, :, ::2], y)", y="n 1"),
        "assign_at(x, at[..., 1:3], 1)",
        CallForm("assign_at(x, at[..., i], y)", y="b n k", i=make_index_input("k", "-m", "m")),
        CallForm("assign_at(x, c, y)", y="", c=make_mask_input("b n m")),
        CallForm("assign_at(x, at[i, :, i], y)", y="k n", i=make_index_input("k", 0, "b")),
        "assign_at(x, at[:, ::-1], y)",
    ),
    make_creation_op("asarray", "asarray(x)", "asarray(x, copy=True)"),
    make_creation_op("zeros_like", "zeros_like(x)"),
    make_creation_op("ones_like", "ones_like(x)"),
    make_creation_op("empty_like", "empty_like(x)"),
    make_creation_op("full_like", "full_like(x, 7)"),
    make_creation_op("zeros", "zeros(x.shape, dtype=x.dtype)"),
    make_creation_op("ones", "ones(x.shape, dtype=x.dtype)"),
    make_creation_op("empty", "empty(x.shape, dtype=x.dtype)"),
    make_creation_op("full", "full(x.shape, 7, dtype=x.dtype)"),
    make_creation_op("arange", "arange(n, dtype=x.dtype)", "arange(n, 0.25, -0.75, dtype=x.dtype)"),
    make_creation_op(
        "linspace",
        "linspace(0, 9, n, dtype=x.dtype)",
        "linspace(3, 0.5, n, endpoint=False, dtype=x.dtype)",
    ),
    make_random_op("uniform", "shape=x.shape", FLOATS, 2),
    make_random_op("normal", "loc=1.0, scale=2.0, shape=x.shape", FLOATS, 4),
    make_random_op("randint", "3, 120, shape=x.shape", INTEGERS),
    make_random_op("permutation", "n", DTYPES),
    make_creation_op("eye", "eye(n, dtype=x.dtype)", "eye(n, m, k=2, dtype=x.dtype)"),
]
