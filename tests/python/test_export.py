"""The files that `export` writes, its argument checks, and the `treadle kernels` command."""

import subprocess

import numpy as np
import pytest
from exported.model import BUILD, FORMAT_1, read_plan, skip_with_minimal_limits

import treadle as tr
from treadle import nn

pytestmark = skip_with_minimal_limits


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_schema(value):
    """Returns the keys and types of the JSON `value`."""
    if isinstance(value, dict):
        return {key: get_schema(item) for key, item in value.items()}
    return [get_schema(value[0])] if isinstance(value, list) else type(value)


def test_the_plan_has_format_1(tmp_path):
    total = tr.zeros(3, dtype=tr.int32)

    def f(i):
        total[...] = total[i] + 100
        return total

    tr.export(f, [tr.arange(3)], tmp_path)
    plan, expected_plan = read_plan(tmp_path), read_plan(FORMAT_1)
    assert (plan["generator"], plan["format"]) == ("treadle", 1)
    assert get_schema(plan) == get_schema(expected_plan)


def test_weights_have_readable_names(tmp_path):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)).eval()
    tr.export(model, [tr.zeros((4, 2))], tmp_path)
    saved = tr.load(tmp_path / "weights.safetensors")
    assert set(saved) == set(model.state_dict()) - {"1.num_batches_tracked"}
    for name, value in saved.items():
        np.testing.assert_array_equal(np.asarray(value), np.asarray(model.state_dict()[name]))

    a, b = tr.asarray([1.0, 2.0]), tr.asarray([3.0, 4.0])
    tr.export(lambda: a * b + tr.asarray([5.0, 6.0]), [], tmp_path, names={"variable.0": b})
    saved = {k: np.asarray(x)[0] for k, x in tr.load(tmp_path / "weights.safetensors").items()}
    assert saved == {"variable.1": 1, "variable.0": 3, "constant.0": 5}


def test_wgsl_uses_default_limits_unless_overridden(tmp_path):
    def f(*x):
        return tr.astype(tr.sum(sum(x), axis=1), tr.float16), x[0] @ x[1]

    args = [tr.zeros((2_048, 2_048)) for _ in range(12)]
    tr.export(f, args, tmp_path)
    requirements = read_plan(tmp_path)["requires"]
    assert requirements["max_buffers"] <= 8
    assert requirements["max_workgroup_size"] <= 256
    assert requirements["workgroup_memory"] <= 16_384
    assert (requirements["subgroup_size"], requirements["has_float16"]) == (1, False)

    tr.export(f, args, tmp_path, limits={"max_buffers": 16, "subgroup_size": 32})
    requirements = read_plan(tmp_path)["requires"]
    assert requirements["max_buffers"] > 8
    assert requirements["subgroup_size"] == 32


def test_large_arrays_and_grids(tmp_path):
    x = tr.zeros(70_000 * 1_024)
    with pytest.raises(ValueError, match="needs max_array_bytes to be 286720000"):
        tr.export(tr.exp, [x], tmp_path)
    tr.export(tr.floor, [x], tmp_path, limits={"max_array_bytes": 2**29})
    with pytest.raises(ValueError, match="binds whole arrays, of at most 2147483647 elements"):
        long = tr.zeros(2**31 + 8, dtype=tr.uint8)
        tr.export(lambda x: x[-4:] + 1, [long], tmp_path, limits={"max_array_bytes": 2**32})
    assert read_plan(tmp_path)["launches"][0]["grid"] == [32_768, 2]


def test_exporting_again_replaces_the_export_and_nothing_else(tmp_path):
    user_files = {"notes.txt": b"mine", "99_mine.wgsl": b"mine"}
    used, fresh = tmp_path / "used", tmp_path / "new" / "fresh"
    used.mkdir()
    for name, data in user_files.items():
        (used / name).write_bytes(data)
    tr.export(lambda x: tr.sort(x @ x), [tr.zeros((40, 40))], used, "msl")
    for directory in used, fresh:
        tr.export(tr.exp, [tr.zeros(3)], directory)
    assert read_directory(used) == read_directory(fresh) | user_files


@pytest.mark.parametrize("name", ["plan.json", "weights.safetensors", "00_map_exp.wgsl"])
def test_conflicting_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"kernels": []}')
    with pytest.raises(ValueError, match=f"{name} already exists and is not part of"):
        tr.export(tr.exp, [tr.zeros(3)], tmp_path)
    assert read_directory(tmp_path) == {name: b'{"kernels": []}'}
    with pytest.raises(OSError, match=name):
        tr.export(tr.exp, [tr.zeros(3)], tmp_path / name)


def test_an_edited_plan_cannot_remove_files_elsewhere(tmp_path):
    directory = tmp_path / "export"
    (tmp_path / "kept").write_text("mine")
    tr.export(tr.exp, [tr.zeros(3)], directory)
    plan = directory / "plan.json"
    plan.write_text(plan.read_text().replace("00_map_exp.wgsl", "../kept"))
    tr.export(tr.sin, [tr.zeros(3)], directory)
    assert (tmp_path / "kept").read_text() == "mine"


def assign_to_argument(x):
    x[0] = 1


def switch_mode(x, layer=nn.Dropout()):  # noqa: B008
    y = layer(x)
    layer.eval()
    return y


def change_dtype(x, layer=nn.Linear(3, 1)):  # noqa: B008
    y = layer(x)
    layer.to(tr.float16)
    return y


@pytest.mark.parametrize(
    ("f", "options", "error", "message"),
    [
        (tr.exp, {"target": "glsl"}, ValueError, "'msl' or 'cuda', got 'glsl'"),
        (tr.exp, {"limits": {"max_buffers": 4}}, ValueError, r"max_buffers must be in \[8, "),
        (tr.exp, {"limits": {"cuda_architecture": 90}}, ValueError, "requires target 'cuda'"),
        (tr.exp, {"target": "cuda", "limits": {"cuda_architecture": 70}}, ValueError, ">= 75"),
        (tr.exp, {"target": "cuda", "limits": {"subgroup_size": 64}}, ValueError, r"\[1, 32\]"),
        (tr.exp, {"target": "msl", "limits": {"max_buffers": 31}}, ValueError, r"\[8, 30\]"),
        (tr.exp, {"limits": {"subgroup_size": 6}}, ValueError, "power of two"),
        (tr.exp, {"limits": {"buffers": 9}}, TypeError, "max_buffers"),
        (lambda x: (x, 3), {}, TypeError, "must return arrays, got int"),
        (lambda x: float(x[0]), {}, ValueError, "cannot be read"),
        (assign_to_argument, {}, ValueError, "assigns to an argument"),
        (switch_mode, {}, ValueError, "changes a training flag"),
        (change_dtype, {}, ValueError, "from float32 .* to float16"),
    ],
)
def test_invalid_arguments(tmp_path, f, options, error, message):
    with pytest.raises(error, match=message):
        tr.export(f, [tr.zeros(3)], tmp_path, **options)
    assert read_directory(tmp_path) == {}


def run_kernels_command(*arguments):
    return subprocess.run(
        [BUILD / "treadle", "kernels", *arguments], capture_output=True, text=True
    )


def test_cli_prints_every_listed_kernel():
    names = [line.split()[0] for line in run_kernels_command().stdout.splitlines()]
    assert {"matmul", "attention", "sort"} <= set(names)
    for name in names:
        assert "\nkernel void treadle_00_" in run_kernels_command(name, "--target", "msl").stdout
        assert '\nextern "C" __global__' in run_kernels_command(name, "--target", "cuda").stdout
    assert "_softmax_backward\n" in run_kernels_command("softmax", "--backward").stdout
    for arguments, message in (
        (["nothing"], "for the list"),
        (["argmax", "--backward"], "no gradient"),
    ):
        process = run_kernels_command(*arguments)
        assert process.returncode == 1
        assert message in process.stderr
