"""Runs exports on the Metal emulator and in Chromium, and compares them with the reference."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import reference
from exported.browser import ScriptError, open_browser
from exported.cases import CASES
from exported.metal import MetalRunner
from exported.model import BUILD, FORMAT_1, skip_with_minimal_limits
from namespaces import evaluate_on_device, evaluate_on_host
from support import (
    as_list,
    assert_gradient_close,
    assert_matches,
    compute_vjp,
    make_directional_derivative,
    round_to_dtype,
    sample_normal,
    upload,
)
from threefry import stream

import treadle as tr
from treadle import nn

pytestmark = skip_with_minimal_limits
in_browser = pytest.mark.xdist_group("browser")
in_metal = pytest.mark.xdist_group("metal")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("browser")) as opened:
        yield opened


@pytest.fixture(scope="module")
def metal(tmp_path_factory):
    return MetalRunner(tmp_path_factory.mktemp("metal"))


@pytest.fixture(
    params=[pytest.param("metal", marks=in_metal), pytest.param("browser", marks=in_browser)]
)
def runner(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def export_model(runner, tmp_path):
    def export(f, *args, **options):
        tr.export(f, args, tmp_path, runner.target, **options)
        return runner.load(tmp_path)

    return export


def get_kernel_names(model):
    return {name for kernel in model.plan["kernels"] for name in kernel["name"].split("+")}


def check_case(case, export_model, **options):
    dtypes = {
        n: case.dtype if x.dtype.kind == "f" else x.dtype.name for n, x in case.values.items()
    }
    values = {name: round_to_dtype(x, dtypes[name]) for name, x in case.values.items()}
    floats = [name for name, x in values.items() if case.gradients and x.dtype.kind == "f"]

    def bind_expression(evaluate, inputs):
        return lambda *x: evaluate(case.expression, **inputs | dict(zip(floats, x, strict=True)))

    def f(inputs, cotangents):
        function = bind_expression(evaluate_on_device, inputs)
        return (
            compute_vjp(function, [inputs[n] for n in floats], cotangents) if floats else function()
        )

    tr.random.seed(5)
    stream.seed(5)
    primals = [values[name] for name in floats]
    expected_outputs = as_list(bind_expression(evaluate_on_host, values)(*primals))
    cotangents = [
        sample_normal(*np.shape(y), seed=i + 9) for i, y in enumerate(expected_outputs) if floats
    ]
    inputs = {name: upload(x, dtypes[name]) for name, x in values.items()}
    model = export_model(f, inputs, [upload(g) for g in cotangents], **options)
    assert set(case.kernels.split()) <= get_kernel_names(model)

    results = model(*values.values(), *cotangents)
    results = [
        upload(y, out["dtype"]) for y, out in zip(results, model.plan["outputs"], strict=True)
    ]
    for actual, expected in zip(results[: len(expected_outputs)], expected_outputs, strict=True):
        assert_matches(actual, expected, actual.dtype.name, case.rounding_count)
    reference_function = bind_expression(evaluate_on_host, values)
    for i, (x, gradient) in enumerate(zip(primals, results[len(expected_outputs) :], strict=True)):
        differentiate = make_directional_derivative(reference_function, primals, i, cotangents)
        assert_gradient_close(gradient, x.shape, differentiate, rounding_count=case.rounding_count)
    return model


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_kernels(case, export_model):
    check_case(case, export_model)


def get_case(name):
    return next(case for case in CASES if case.name == name)


def test_horizontally_fused_launches(export_model):
    model = export_model(lambda x, y: (tr.sum(x, axis=1), y + 1), tr.zeros((3, 40)), tr.zeros(5))
    assert [kernel["name"].count("+") for kernel in model.plan["kernels"]] == [1]
    sums, incremented = model(np.arange(120).reshape(3, 40), np.arange(5))
    assert (sums.tolist(), incremented.tolist()) == ([780, 2380, 3980], [1, 2, 3, 4, 5])


def test_custom_limits(export_model):
    model = check_case(
        get_case("softmax"), export_model, limits={"subgroup_size": 4, "max_buffers": 8}
    )
    assert model.plan["requires"]["subgroup_size"] == 4


def test_view_and_constant_outputs(export_model):
    weight = tr.asarray([[1, 2], [3, 4]])
    pending = weight * 10

    def f(x, unused, empty):
        views = x, x, x.T, x[1, ::-1], tr.broadcast_to(x[0, 0], (3,)), (x + 1)[1]
        fixed = weight, pending.T, tr.asarray([5, 6]), tr.full((2,), 7), tr.arange(3)
        return views, {"fixed": fixed}, empty + 1, tr.sum(empty)

    x = np.int32([[1, 2, 3], [4, 5, 6]])
    args = x, np.zeros(3, "u1"), np.zeros((0, 2), "f4")
    expected_outputs = [
        x,
        x,
        x.T,
        [6, 5, 4],
        [1, 1, 1],
        [5, 6, 7],
        [[1, 2], [3, 4]],
        [[10, 30], [20, 40]],
    ]
    expected_outputs += [[5, 6], [7, 7], [0, 1, 2], args[2], 0]
    for actual, expected in zip(export_model(f, *args)(*args), expected_outputs, strict=True):
        np.testing.assert_array_equal(actual, np.asarray(expected, actual.dtype), strict=True)


def test_state_persists_across_runs(export_model):
    a, b = tr.asarray([1, 2]), tr.asarray([10, 20])

    def f():
        a[...], b[...] = b[...], a[...]
        return a, tr.random.uniform(shape=(3,))

    tr.random.seed(2**40 + 3)
    stream.seed(2**40 + 3)
    model = export_model(f)
    for expected in [10, 20], [1, 2], [10, 20]:
        swapped, samples = model()
        assert swapped.tolist() == expected
        np.testing.assert_array_equal(samples, stream.uniform(shape=(3,)))
    assert np.asarray(a).tolist() == [1, 2]


def test_training_step(export_model):
    weight = nn.Parameter(tr.asarray([4.0, -8.0]))
    optimizer = tr.optim.SGD([weight], lr=0.25, momentum=0.5)

    def step(target):
        loss, grads = tr.value_and_grad(lambda: tr.sum((weight - target) ** 2) / 2, [weight])()
        optimizer.step(grads)
        return loss

    model = export_model(step, tr.zeros(2))
    position, velocity, target = np.array([4.0, -8.0]), 0, np.array([1.0, 2.0])
    for _ in range(3):
        assert_matches(
            upload(model(target)[0]), np.sum((position - target) ** 2) / 2, rounding_count=2
        )
        velocity = velocity / 2 + position - target
        position = position - velocity / 4


def test_index_error_affects_only_its_run(export_model):
    table = tr.asarray([10, 20, 30], dtype=tr.int32)
    model = export_model(lambda i: table[i], tr.asarray([0, 0]))
    with pytest.raises(IndexError, match="out of range"):
        model([1, 3])
    assert model([2, -3])[0].tolist() == [30, 10]


def test_example_cnn_matches_native_logits(export_model):
    def make_block(inputs, outputs):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    tr.random.seed(1)
    head = nn.Flatten(), nn.Dropout(0.25), nn.Linear(64 * 7 * 7, 10)
    network = nn.Sequential(make_block(1, 32), make_block(32, 64), *head)
    image = sample_normal(1, 1, 28, 28)
    network(upload(image * 3 + 1))  # changes the running statistics from their defaults
    network.eval()
    (logits,) = export_model(network, upload(image))(image)
    assert_matches(upload(logits), np.asarray(network(upload(image))), rounding_count=64 * 7 * 7)
    assert_matches(
        upload(logits),
        compute_reference_logits(network.state_dict(), image),
        rounding_count=64 * 7 * 7,
    )


def compute_reference_logits(weights, x):
    weights = {name: np.asarray(value).astype("f8") for name, value in weights.items()}
    for block in "01":
        names = "running_mean", "running_var", "weight", "bias"
        x = reference.conv2d(x, weights[f"{block}.0.weight"], padding=1)
        x = reference.batch_norm(x, *(weights[f"{block}.1.{name}"] for name in names))
        x = reference.max_pool2d(reference.relu(x), 2)
    return reference.linear(x.reshape(len(x), -1), weights["4.weight"], weights["4.bias"])


@in_metal
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("threadgroup_barrier(", "(void)(", "nan location mismatch"),
        (
            "threadgroup_barrier(",
            "if (thread_index < 32u) threadgroup_barrier(",
            "missed a barrier",
        ),
        ("input0[", "(input0 + 1)[", "heap-buffer-overflow"),
    ],
)
def test_metal_emulator_detects_faulty_kernel(metal, tmp_path, old, new, message):
    x = np.ones(1_024, "f4")
    tr.export(tr.sum, [x], tmp_path, "msl")
    (kernel,) = tmp_path.glob("*.metal")
    kernel.write_text(kernel.read_text().replace(old, new))
    with pytest.raises(AssertionError, match=message):
        np.testing.assert_array_equal(metal.load(tmp_path)(x)[0], 1_024)


@in_browser
def test_a_plan_of_format_1_still_runs(browser, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    tr.save(tmp_path / "weights.safetensors", {"total": tr.asarray([10, 20, 30], dtype=tr.int32)})
    model = browser.load(tmp_path)
    assert [model([5, 6, 7])[0].tolist() for _ in range(2)] == [[115, 126, 137], [220, 232, 244]]
    with pytest.raises(IndexError):
        model([5, -6, 7])


@in_browser
def test_web_runner_rejects_invalid_input(browser, tmp_path):
    tr.export(lambda x: x + tr.asarray([1.0, 2.0]), [tr.zeros(2)], tmp_path)
    browser.load(tmp_path)
    for call, message in [
        ("model.run()", "takes 1 inputs, not 0"),
        ("model.run(new Float32Array(3))", r"must be Float32Array\(2\), not Float32Array\(3\)"),
        ("model.run([1, 2])", r"not Array\(2\)"),
        ("treadle.load('/nowhere')", "plan.json could not be fetched"),
    ]:
        with pytest.raises(ScriptError, match=message):
            browser.page.evaluate(f"await {call}")
    concurrent_runs = "await Promise.all([1, 5].map((x) => model.run(Float32Array.of(x, x))))"
    assert browser.page.evaluate(f"({concurrent_runs}).map(([y]) => [...y])") == [[2, 3], [6, 7]]

    for name, old, new, message in [
        ("plan.json", b'"format": 1', b'"format": 2', "format 2"),
        ("plan.json", b'"wgsl"', b'"msl"', "is for msl"),
        ("plan.json", b'"max_buffers":3', b'"max_buffers":999', "does not offer"),
        ("plan.json", b'"buffers":[', b'"buffers":[0,', "while loading"),
        ("00_map_add.wgsl", b"let ", b"lot ", r"00_map_add.wgsl:\d+"),
        ("weights.safetensors", b"constant", b"variable", "have no constant.0"),
        ("weights.safetensors", np.float32(2).tobytes(), b"", "truncated"),
    ]:
        original = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(original.replace(old, new))
        with pytest.raises(ScriptError, match=message):
            browser.load(tmp_path)
        (tmp_path / name).write_bytes(original)


@in_browser
def test_the_page_shows_what_the_example_exported(browser, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8), "u1")
    for part in "train", "t10k":
        for name, data in ("images-idx3", images), ("labels-idx1", np.uint8([3, 1, 8, 0])):
            header = np.array([0x800 + data.ndim, *data.shape], ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte").write_bytes(header + data.tobytes())
    directory = browser.mounts["/examples/web/model"] = tmp_path / "model"
    example = [BUILD / "examples/train_cnn", tmp_path, "--epochs", "2", "--export", directory]
    subprocess.run(example, check=True, capture_output=True)

    page = browser.open_page("/examples/web/")
    assert "Pick a picture" in read_status_message(page)
    page.evaluate("document.querySelectorAll('button')[2].click()")
    page.wait_until("document.querySelector('#label').textContent === 'Bag'")
    text = page.evaluate("document.body.innerText")
    assert re.search(r"Classified in \d+\.\d ms", text)
    logits = compute_reference_logits(
        tr.load(directory / "weights.safetensors"), images[2:3, None] * 2.0 / 255 - 0.6
    )
    percentages = [float(percentage) for percentage in re.findall(r"([\d.]+)%", text)]
    np.testing.assert_allclose(
        percentages, 100 * reference.softmax(logits[0], 0), rtol=0, atol=0.051
    )
    pixel_expression = (
        "document.querySelector('#picture').getContext('2d').getImageData(0, 0, 8, 8).data"
    )
    assert page.evaluate(f"[...{pixel_expression}]")[::4] == images[2].ravel().tolist()


def read_status_message(page):
    page.wait_until("!document.querySelector('#message').textContent.startsWith('Loading')")
    return page.evaluate("document.querySelector('#message').textContent")


@in_browser
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("delete Navigator.prototype.gpu", "this browser has no WebGPU"),
        ("GPU.prototype.requestAdapter = async () => null", "found no GPU"),
    ],
)
def test_the_page_without_webgpu(browser, script, message):
    page = browser.open_page("/examples/web/", init_script=script)
    assert message in read_status_message(page)
    assert page.evaluate("document.querySelector('main').hidden")
