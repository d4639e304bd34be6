"""Flash attention, forward and backward, across head sizes, lengths, masks and layouts."""

import numpy as np
import pytest
from namespaces import check_expression, check_gradients, evaluate_on_host
from support import VIEWS, assert_matches, compute_vjp, is_software, sample_normal, upload

import treadle as tr

F = tr.nn.functional


def make_attention_expression(options=""):
    return f"F.scaled_dot_product_attention(q, k, v, {options})"


def make_inputs(
    query_count, key_count, head_dim=8, value_head_dim=None, heads=(2,), key_heads=(2,)
):
    return dict(
        q=sample_normal(*heads, query_count, head_dim, seed=1),
        k=sample_normal(*key_heads, key_count, head_dim, seed=2),
        v=sample_normal(*key_heads, key_count, value_head_dim or head_dim, seed=3),
    )


def test_every_head_size():
    for head_dim in range(1, 161):
        check_expression(
            make_attention_expression(),
            rounding_count=37 + head_dim,
            **make_inputs(9, 37, head_dim),
        )


@pytest.mark.parametrize(("head_dim", "value_head_dim"), [(64, 64), (160, 3), (5, 131)])
def test_gradients_by_head_size(head_dim, value_head_dim):
    check_gradients(
        make_attention_expression(), 37 * 160, **make_inputs(9, 37, head_dim, value_head_dim)
    )


@pytest.mark.parametrize(
    ("query_count", "key_count", "is_causal"),
    [
        (4, 9, True),
        (5, 1, False),
        (131, 133, False),
        (5, 131, True),
        (131, 5, True),
        (131, 131, True),
        (128, 256, True),
    ],
)
def test_lengths(query_count, key_count, is_causal):
    check_gradients(
        make_attention_expression(f"is_causal={is_causal}"),
        8 * 256,
        **make_inputs(query_count, key_count),
    )


@pytest.mark.parametrize("shape", [(2, 1, 70), (35, 1)], ids=str)
def test_masks_that_broadcast(shape):
    mask = np.random.default_rng(0).random(shape) < 0.7
    check_expression(
        make_attention_expression("attn_mask=mask"),
        rounding_count=8 * 70,
        **make_inputs(35, 70),
        mask=mask,
    )


def test_mask_with_fully_masked_rows_and_tiles():
    mask = np.random.default_rng(0).random((35, 70)) < 0.7
    mask[3], mask[4, :64], mask[5, 1:] = False, False, False
    check_gradients(
        make_attention_expression("attn_mask=mask"), 8 * 70, **make_inputs(35, 70), mask=mask
    )


@pytest.mark.parametrize("query_count", [3, 35], ids=["decomposed", "fused"])
def test_causal_mask_combined_with_attn_mask(query_count):
    mask = np.random.default_rng(0).random((query_count, 70)) < 0.5
    options = "attn_mask=where(mask, 0.5, -inf), is_causal=True"
    check_expression(
        make_attention_expression(options),
        rounding_count=8 * 70,
        **make_inputs(query_count, 70),
        mask=mask,
    )


def test_mask_of_lowest_float_gives_uniform_weights():
    bias = np.zeros((9, 37))
    bias[2], bias[3, 5:] = np.finfo("f4").min, np.finfo("f4").min
    check_expression(
        make_attention_expression("attn_mask=bias"),
        rounding_count=8 * 37,
        **make_inputs(9, 37),
        bias=bias,
    )


def test_large_scores():
    values = {name: np.round(x * 4) for name, x in make_inputs(9, 70).items()}  # exact scores
    check_gradients(make_attention_expression("scale=1.0"), 8 * 70, **values)


@pytest.mark.parametrize("key_heads", [1, 2])
def test_grouped_heads(key_heads):
    values = make_inputs(9, 37, heads=(2, 6), key_heads=(2, key_heads))
    mask = np.random.default_rng(0).random((6, 9, 37)) < 0.7
    check_gradients(
        make_attention_expression("attn_mask=mask, enable_gqa=True"), 8 * 37, **values, mask=mask
    )


@pytest.mark.parametrize("view", VIEWS)
def test_views(view):
    check_expression(make_attention_expression(), rounding_count=64, view=view, **make_inputs(8, 8))


def test_zero_keys_give_zeros():
    check_gradients(make_attention_expression(), 2, **make_inputs(9, 0))


def test_dropout_applies_to_attention_weights():
    values = make_inputs(9, 37)
    tr.random.seed(3)
    actual = F.scaled_dot_product_attention(*map(upload, values.values()), dropout_p=0.25)
    expected = evaluate_on_host(
        "random.seed(3) or F.dropout(F.softmax(q @ k.mT / 8**0.5, -1), 0.25) @ v", **values
    )
    assert_matches(actual, expected, rounding_count=8 * 37)


def test_memory_is_linear_in_the_length():
    length = 2_048 if is_software() else 16_384
    q, k, v, g = (sample_normal(length, 4, seed=seed) for seed in range(4))
    arrays = [upload(x) for x in (q, k, v, g)]
    tr.reset_peak_bytes()
    before = tr.stats()["bytes_in_use"]
    (y,), (dq, dk, dv) = compute_vjp(F.scaled_dot_product_attention, arrays[:3], arrays[3:])
    tr.eval(y, dq, dk, dv)
    # The score matrix alone would be at least 512 times the size of q.
    assert tr.stats()["peak_bytes"] - before < 16 * arrays[0].size * 4

    expected = dict(y=[], dq=[], dk=0, dv=0)
    for rows in np.split(np.arange(length), length // 512):
        weights = evaluate_on_host("F.softmax(q @ k.T / 2, 1)", q=q[rows], k=k)
        score_gradients = evaluate_on_host(
            "F.softmax_backward(g @ v.T, w, 1) / 2", g=g[rows], v=v, w=weights
        )
        expected["y"].extend(weights @ v)
        expected["dq"].extend(score_gradients @ k)
        expected["dk"] += score_gradients.T @ q[rows]
        expected["dv"] += weights.T @ g[rows]
    for actual, reference in zip((y, dq, dk, dv), expected.values(), strict=True):
        assert_matches(actual, np.array(reference), rounding_count=length)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("length", [40, 200])
def test_forward_and_backward_round_large_scores_identically(dtype, length):
    """Each query's weights sum to 1, so each column of dV sums to `length`."""
    q, k, v = (upload(1e4 * sample_normal(length, 32, seed=seed), dtype) for seed in range(3))
    gradient = tr.grad(lambda v: tr.sum(F.scaled_dot_product_attention(q, k, v)))(v)
    assert np.asarray(tr.astype(gradient, tr.float32)).sum(0) == pytest.approx(length)


def test_upcast_inputs_use_float32_precision():
    values = {
        name: sample_normal(200, 32, seed=i, dtype="bfloat16") for i, name in enumerate("qkv")
    }
    q, k, v = (upload(x, "bfloat16") for x in values.values())
    upcast_query = tr.astype(q, tr.float32)
    for arrays in (
        (upcast_query, k, v),
        (upcast_query, tr.astype(k, tr.float32), tr.astype(v, tr.float32)),
    ):
        actual = F.scaled_dot_product_attention(*arrays)
        assert_matches(
            actual, evaluate_on_host(make_attention_expression(), **values), rounding_count=232
        )
