"""Builds HEAD from a git URL, unoptimized to save time."""

from tutorials import (
    ROOT,
    check_cpp_tutorial,
    check_python_tutorial,
    install_in_new_environment,
    run_command,
)

COMMIT = run_command("git", "rev-parse", "HEAD", cwd=ROOT).strip()


def test_pip_installs_from_git(tmp_path):
    url = f"git+{ROOT.as_uri()}@{COMMIT}"
    python = install_in_new_environment(tmp_path / "venv", url, SKBUILD_CMAKE_BUILD_TYPE="None")
    check_python_tutorial(python, tmp_path)
    assert "(default)" in run_command(python.with_name("treadle"), "info")


def test_fetch_content(tmp_path):
    project = (ROOT / "tests/packages/fetch_content/CMakeLists.txt").read_text()
    check_cpp_tutorial(project, tmp_path, f"-DREPOSITORY={ROOT.as_uri()}", f"-DCOMMIT={COMMIT}")
