"""Tests the wheel and the C++ package, both created from the existing build directory $BUILD."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from tutorials import (
    ROOT,
    check_cpp_tutorial,
    check_python_tutorial,
    install_in_new_environment,
    read_code_blocks,
    run_command,
)

BUILD = Path(os.environ.get("BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    # Reusing BUILD avoids recompiling the library. pip modifies CMakeCache.txt, so restore it.
    cache = BUILD / "CMakeCache.txt"
    original_cache = cache.read_bytes()
    try:
        options = "--no-deps", "--no-build-isolation", f"--config-settings=build-dir={BUILD}"
        run_command(sys.executable, "-m", "pip", "wheel", *options, ROOT, cwd=directory)
    finally:
        cache.write_bytes(original_cache)
        run_command("cmake", BUILD)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    install_in_new_environment(directory, wheel)
    return directory


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    run_command("cmake", "--install", BUILD, "--prefix", directory / "installed")
    return (directory / "installed").rename(directory / "moved")


def list_external_libraries(directory, binary):
    """Returns the names of the shared libraries that `binary` loads from outside `directory`."""
    libraries = re.findall(r"(\S+)\.so\S* => (\S+)", run_command("ldd", binary))
    return {name for name, path in libraries if not Path(path).is_relative_to(directory)}


SYSTEM_LIBRARIES = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "libstdc++", "libz"}


def test_wheel_runs_the_tutorial(environment, tmp_path):
    check_python_tutorial(environment / "bin/python", tmp_path)


def test_wheel_size_and_contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        sizes = {file.filename: file.file_size for file in archive.infolist()}
    print(f"\nthe wheel is {sum(sizes.values()) / 1e6:.1f} MB installed")
    assert sum(sizes.values()) < 20e6
    assert {"py.typed", "arrays.pyi", "LICENSE", "NOTICE"} <= {Path(name).name for name in sizes}
    for dependency in ("fmt", "nlohmann_json", "xxhash", "CLI11", "nanobind", "Apache-2.0"):
        assert sizes[f"treadle/licenses/{dependency}.txt"] > 1000


def test_notice_lists_the_crates_in_wgpu_native(environment):
    (library,) = environment.glob("lib/*/site-packages/treadle/libwgpu_native*")
    (notice,) = environment.glob("lib/*/site-packages/treadle-*/licenses/NOTICE")
    crates = set(re.findall(rb"/([a-z][\w-]*?)-\d+\.\d+\.\d+[\w.+]*/src/", library.read_bytes()))
    assert b"naga" in crates
    assert crates <= set(notice.read_bytes().split())


def test_wheel_depends_only_on_numpy(environment):
    (packages,) = environment.glob("lib/*/site-packages")
    installed = {directory.name.split("-")[0] for directory in packages.glob("*.dist-info")}
    assert installed == {"numpy", "treadle"}
    for binary in (*packages.glob("treadle/*.so"), packages / "treadle/treadle"):
        assert list_external_libraries(packages, binary) <= SYSTEM_LIBRARIES


@pytest.mark.parametrize(("directory", "major"), [("cuda_nvrtc", 12), ("cu13", 13)])
def test_wheel_finds_nvrtc_in_nvidia_wheels(environment, tmp_path, directory, major):
    (packages,) = environment.glob("lib/*/site-packages")
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "tests/cuda/libcuda.so.1")
    compiler = packages / f"nvidia/{directory}/lib/libnvrtc.so.{major}"
    compiler.parent.mkdir(parents=True)
    compiler.symlink_to(BUILD / "tests/cuda/libnvrtc.so.13")
    script = "import treadle; treadle.default_device(); print(open('/proc/self/maps').read())"
    env_overrides = {"LD_LIBRARY_PATH": str(tmp_path), "EMULATOR_DRIVER_VERSION": f"{major}000"}
    memory_maps = run_command(
        environment / "bin/python", "-c", script, TREADLE_DEVICE="cuda", **env_overrides
    )
    assert str(compiler.resolve()) in memory_maps


def test_find_package_builds_the_tutorial(prefix, tmp_path):
    check_cpp_tutorial(
        read_code_blocks("cpp", "cmake")[0], tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    assert list_external_libraries(prefix, tmp_path / "build/app") <= SYSTEM_LIBRARIES | {"libfmt"}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="requires nvcc")
def test_cuda_header_compiles_under_nvcc(prefix, tmp_path):
    source = Path(__file__).with_name("cuda_interop.cu")
    options = "-std=c++20", "-Werror=all-warnings", f"-I{prefix}/include"
    run_command("nvcc", *options, "-c", source, cwd=tmp_path)


@pytest.mark.parametrize("package", ["environment", "prefix"])
def test_cli_is_installed(package, request):
    directory = request.getfixturevalue(package)
    assert "(default)" in run_command(directory / "bin/treadle", "info")
    with pytest.raises(AssertionError, match=r"treadle: no GPU was found.*mesa-vulkan-drivers"):
        run_command(
            directory / "bin/treadle",
            "info",
            VK_DRIVER_FILES="/nonexistent",
            CUDA_VISIBLE_DEVICES="",
            TREADLE_DEVICE="",
        )
