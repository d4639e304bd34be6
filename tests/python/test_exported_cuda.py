"""Runs CUDA exports from their files alone, on a GPU or on the CUDA emulator."""

# ruff: noqa: F401, F811 (the imported tests run here too, on this module's runner)

import pytest
from exported.cuda import CudaRunner
from exported.model import read_plan, skip_with_minimal_limits
from support import assert_matches, sample_normal, upload
from test_exported_runs import (
    check_case,
    export_model,
    get_case,
    test_example_cnn_matches_native_logits,
    test_horizontally_fused_launches,
    test_index_error_affects_only_its_run,
    test_state_persists_across_runs,
    test_training_step,
    test_view_and_constant_outputs,
)

import treadle as tr

pytestmark = [
    skip_with_minimal_limits,
    pytest.mark.skipif(tr.default_device().api != "CUDA", reason="requires CUDA"),
]


@pytest.fixture(scope="module")
def runner():
    cuda_runner = CudaRunner()
    yield cuda_runner
    cuda_runner.close()


def test_gradients_through_shared_memory(export_model):
    check_case(get_case("softmax"), export_model)


@pytest.mark.parametrize("architecture", [None, 80, 90])
def test_tensor_cores_are_used_if_architecture_is_given(runner, tmp_path, architecture):
    if architecture == 90 != runner.architecture or (architecture or 0) > runner.architecture:
        pytest.skip(f"sm_{runner.architecture} cannot run code for sm_{architecture}")
    a, b = (
        sample_normal(320, 320, dtype="float16"),
        sample_normal(320, 320, seed=1, dtype="float16"),
    )
    arguments = upload(a, "float16"), upload(b, "float16")
    tr.export(tr.matmul, arguments, tmp_path, "cuda", limits={"cuda_architecture": architecture})
    model = runner.load(tmp_path)
    assert model.plan["requires"]["cuda_architecture"] == (architecture or 75)
    assert any("mma" in path.read_text() for path in tmp_path.glob("*.cu")) == bool(architecture)
    assert_matches(upload(model(a, b)[0], "float16"), a @ b, "float16", rounding_count=320)


def test_large_grid_is_one_dimensional(tmp_path):
    tr.export(tr.exp, [tr.zeros(1 << 28)], tmp_path, "cuda")
    (launch,) = read_plan(tmp_path)["launches"]
    assert launch["grid"][0] > 65_535 and launch["grid"][1] == 1
