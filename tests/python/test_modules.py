"""Modules: registration, state dicts, training flags, and layer-specific behavior."""

import copy
import pickle

import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle.nn import functional as F

parametrize_modes = pytest.mark.parametrize(
    "mode", [lambda f: f, tr.compile], ids=["eager", "compiled"]
)


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("f4")


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-5, atol=1e-5)


def get_state_values(module):
    return {key: value.tolist() for key, value in module.state_dict().items()}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4, 2)
        self.blocks = nn.ModuleList([nn.BatchNorm1d(2), nn.Dropout()])
        self.head = nn.Linear(2, 4, bias=False)
        self.head.weight = self.embed.weight
        self.scale = nn.Parameter(2.0)
        self.register_buffer("scratch", [0.0], persistent=False)


def test_state_has_pytorchs_keys_and_order():
    model = Tied()
    norm = ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]
    in_blocks = [f"blocks.0.{key}" for key in norm]
    assert list(model.state_dict()) == ["scale", "embed.weight", *in_blocks, "head.weight"]
    assert list(dict(model.named_parameters())) == ["scale", "embed.weight", *in_blocks[:2]]
    assert list(dict(model.named_buffers())) == ["scratch", *in_blocks[2:]]
    assert model.parameters()[1] is model.head.weight
    del model.blocks
    model.scale = None
    assert list(model.state_dict()) == ["embed.weight", "head.weight"]


@pytest.mark.parametrize(
    ("make_module", "shapes"),
    [
        (lambda: nn.Linear(3, 5), [(5, 3), (5,)]),
        (lambda: nn.Conv1d(4, 6, 3, groups=2, bias=False), [(6, 2, 3)]),
        (lambda: nn.Conv2d(4, 6, (3, 1), groups=2), [(6, 2, 3, 1), (6,)]),
        (lambda: nn.ConvTranspose2d(4, 6, 2, groups=2), [(4, 3, 2, 2), (6,)]),
        (lambda: nn.LayerNorm((2, 3), bias=False), [(2, 3)]),
        (lambda: nn.RMSNorm(3), [(3,)]),
        (lambda: nn.GroupNorm(2, 6), [(6,), (6,)]),
        (lambda: nn.BatchNorm2d(3, affine=False, track_running_stats=False), []),
        (lambda: nn.MultiheadAttention(4, 2), [(12, 4), (12,), (4, 4), (4,)]),
    ],
)
def test_layouts(make_module, shapes):
    assert [value.shape for value in make_module().state_dict().values()] == shapes


def test_initial_weights_fill_pytorchs_range():
    tr.random.seed(0)
    for weight, bound in [
        (nn.Linear(100, 40).weight, 0.1),
        (nn.Conv2d(8, 160, 5, groups=2).weight, 0.1),
        (nn.MultiheadAttention(24, 2).in_proj_weight, 0.25),
    ]:
        assert 0.99 * bound < np.abs(np.asarray(weight)).max() <= bound


def test_layers_forward_their_options():
    x = tr.asarray(sample_normal(1, 2, 5, 5))
    conv = nn.Conv2d(2, 2, 2, 2, 1)
    model = nn.Sequential(conv, nn.LeakyReLU(0.5), nn.MaxPool2d(2, ceil_mode=True), nn.Flatten())
    hidden = F.leaky_relu(F.conv2d(x, conv.weight, conv.bias, stride=2, padding=1), 0.5)
    assert_close(model(x), tr.reshape(F.max_pool2d(hidden, 2, ceil_mode=True), (1, 8)))
    assert model[:2](x).shape == (1, 2, 3, 3)
    assert "(1): LeakyReLU(negative_slope=0.5" in repr(model)
    model = nn.Sequential(nn.GroupNorm(2, 2, 0.5), nn.Upsample(None, 1.5, "bilinear", True))
    assert_close(model(x), F.interpolate(F.group_norm(x, 2, eps=0.5), 7, None, "bilinear", True))


def test_a_failed_load_names_every_problem_and_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    before = get_state_values(model)
    state = {"0.weight": np.zeros((2, 2), "f4"), "0.bias": np.zeros(3, "f4"), "extra": 1}
    message = r"0.bias has shape \(3,\), expected \(2,\); missing keys: 1.weight, 1.bias; "
    message += "unexpected keys: extra"
    with pytest.raises(ValueError, match=message):
        model.load_state_dict(state)
    assert get_state_values(model) == before

    del state["0.bias"]
    keys = model.load_state_dict(state, strict=False)
    assert keys == (["0.bias", "1.weight", "1.bias"], ["extra"])
    assert get_state_values(model) == {**before, "0.weight": [[0, 0], [0, 0]]}


def test_a_state_dict_is_a_snapshot_and_loading_keeps_dtypes():
    norm = nn.BatchNorm1d(2)
    saved = norm.state_dict()
    norm.weight *= 3
    norm.to(tr.float16).load_state_dict(saved)
    assert norm.weight.tolist() == [1, 1]
    assert [x.dtype for x in norm.state_dict().values()] == [tr.float16] * 4 + [tr.int64]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_clone_is_independent_and_keeps_tied_weights_and_training_flags(clone):
    model = Tied()
    model.blocks[1].eval()
    before = get_state_values(model)
    cloned = clone(model)
    assert list(get_state_values(cloned).items()) == list(before.items())
    assert cloned.head.weight is cloned.embed.weight
    assert [module.training for module in cloned.blocks] == [True, False]
    cloned.scale += 1
    cloned.blocks[0].running_var += 1
    assert get_state_values(cloned)["blocks.0.running_var"] == [2, 2]
    assert get_state_values(model) == before


@parametrize_modes
def test_running_statistics_match_the_reference(mode):
    norm = nn.BatchNorm1d(3, momentum=0.2)
    forward = mode(norm)
    mean, variance = np.zeros(3), np.ones(3)
    for step in range(20):
        x = sample_normal(8, 3, seed=step).astype("f8") * 2 + step
        assert_close(forward(x.astype("f4")), (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5))
        mean, variance = 0.8 * mean + 0.2 * x.mean(0), 0.8 * variance + 0.2 * x.var(0, ddof=1)
        assert_close(norm.running_mean, mean)
        assert_close(norm.running_var, variance)
    norm.eval()
    assert_close(forward(x.astype("f4")), (x - mean) / np.sqrt(variance + 1e-5))
    assert int(norm.num_batches_tracked) == 20


def test_compiled_dropout_matches_eager_masks_and_training_flag():
    model = nn.Sequential(nn.Dropout(0.5))
    compiled, x = tr.compile(model), tr.ones(64)
    masks = []
    for forward in (model, compiled):
        tr.random.seed(3)
        masks.append([tuple(forward(x).tolist()) for _ in range(20)])
    assert masks[0] == masks[1]
    assert len(set(masks[1])) == 20
    model.eval()
    assert set(compiled(x).tolist()) == {1}
    model.train()
    assert set(compiled(x).tolist()) == {0, 2}


@parametrize_modes
def test_buffer_assignment_does_not_modify_old_value(mode):
    class Difference(nn.Module):
        def __init__(self):
            self.register_buffer("last", 0.0)

        def forward(self, x):
            previous, self.last = self.last, x
            return self.last - previous

    module = Difference()
    forward = mode(module)
    assert [float(forward(tr.asarray(x))) for x in (1.0, 4.0, 9.0)] == [1, 3, 5]
    assert get_state_values(module) == {"last": 9}


def compute_reference_attention(state, query, key, value, is_masked):
    """Two heads, batch first. `is_masked` broadcasts to (batch, heads, queries, keys)."""
    weights, biases = np.split(state["in_proj_weight"], 3), np.split(state["in_proj_bias"], 3)
    q, k, v = (
        (x.astype("f8") @ w.T + b).reshape(*x.shape[:2], 2, -1).swapaxes(1, 2)
        for x, w, b in zip((query, key, value), weights, biases, strict=True)
    )
    probabilities = np.where(is_masked, 0, np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1])))
    probabilities /= probabilities.sum(-1, keepdims=True)
    context = (probabilities @ v).swapaxes(1, 2).reshape(query.shape)
    return context @ state["out_proj.weight"].T + state["out_proj.bias"], probabilities


def make_attention_layer(**options):
    layer = nn.MultiheadAttention(8, 2, **options)
    state = {k: sample_normal(*v.shape, seed=v.size) / 3 for k, v in layer.state_dict().items()}
    layer.load_state_dict(state)
    return layer, state


def test_attention_with_both_masks():
    layer, state = make_attention_layer()
    inputs = [sample_normal(3, length, 8, seed=seed) for seed, length in enumerate((2, 5, 5))]
    mask, padding = sample_normal(6, 2, 5) > 0.5, np.arange(5) >= np.array([[5], [4], [3]])
    mask[..., 0] = False
    output, weights = layer(*(x.swapaxes(0, 1) for x in inputs), padding, attn_mask=mask)
    expected, probabilities = compute_reference_attention(
        state, *inputs, mask.reshape(3, 2, 2, 5) | padding[:, None, None]
    )
    assert_close(output, expected.swapaxes(0, 1))
    assert_close(weights, probabilities.mean(1))


def test_float16_attention_weights_are_scaled_before_they_can_overflow():
    layer = nn.MultiheadAttention(64, 1, dtype=tr.float16)
    layer.in_proj_weight[...] = np.tile(np.eye(64, dtype="f4"), (3, 1))
    x = tr.full((2, 64), 40, dtype=tr.float16)
    assert layer(x, x, x)[1].tolist() == [[0.5, 0.5]] * 2


def test_subclass_may_define_state_attribute():
    layer = nn.Linear(2, 2)
    layer._state = None
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_causal_self_attention_batched_or_not():
    layer, state = make_attention_layer(batch_first=True)
    host = sample_normal(2, 6, 8)
    expected, probabilities = compute_reference_attention(
        state, host, host, host, ~np.tri(6, dtype=bool)
    )
    x = tr.asarray(host)
    output, weights = layer(x, x, x, need_weights=False, is_causal=True)
    assert_close(output, expected)
    assert weights is None
    x = x[0]
    output, weights = layer(x, x, x, average_attn_weights=False, is_causal=True)
    assert_close(output, expected[0])
    assert_close(weights, probabilities[0])


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda m: setattr(m.head, "weight", tr.ones((4, 2))), TypeError, "cannot replace"),
        (lambda m: setattr(m.head, "parent", m), ValueError, "contain itself"),
        (lambda m: m.register_buffer("a.b", [1]), ValueError, r"contain no '\.'"),
        (lambda m: m.to(tr.int32), TypeError, "floating-point"),
        (lambda m: nn.Sequential(F.relu), TypeError, "must be a Module"),
        (lambda m: nn.Linear(-1, 2), ValueError, "negative"),
        (lambda m: nn.Conv2d(3, 4, 1, groups=2), ValueError, "groups"),
        (lambda m: nn.MultiheadAttention(5, 2), ValueError, "heads"),
        (
            lambda m: nn.MultiheadAttention(4, 2)(*[tr.ones((2, 3))] * 3),
            ValueError,
            "must equal embed_dim",
        ),
        (lambda m: nn.BatchNorm2d(2)(tr.ones((3, 2))), ValueError, "rank 4"),
    ],
)
def test_invalid_arguments(action, error, message):
    with pytest.raises(error, match=message):
        action(Tied())


def test_traversal_lists_shared_submodule_once():
    shared, dropout = nn.Linear(1, 1), nn.Dropout()
    inner = nn.Sequential(dropout, shared)
    model = nn.Sequential(shared, inner, shared)
    assert model.named_children() == [("0", shared), ("1", inner), ("2", shared)]
    assert model.children() == [shared, inner]
    assert model.named_modules() == [("", model), ("0", shared), ("1", inner), ("1.0", dropout)]


def test_train_override_keeps_submodule_in_eval_mode():
    class FrozenDropout(nn.Dropout):
        def train(self, mode=True):
            return self

    frozen = FrozenDropout()
    frozen.training = False
    model = nn.Sequential(frozen, nn.Dropout()).eval().train()
    assert [module.training for module in model.modules()] == [True, False, True]
