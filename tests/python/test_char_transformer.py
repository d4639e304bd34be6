import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "char_transformer.py"
SMALL_MODEL_ARGUMENTS = (
    "--steps 40 --batch-size 8 --context 8 --width 16 --heads 2 --layers 1 --lr 0.03"
)


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run_example(path):
        monkeypatch.setattr(
            sys, "argv", ["example", str(path), *SMALL_MODEL_ARGUMENTS.split(), "--length", "24"]
        )
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def test_trains_on_file_with_byte_order_mark_and_crlf(run_example, tmp_path):
    path = tmp_path / "text.txt"
    path.write_bytes(("\ufeff" + "größe\r\n" * 20).encode())
    output = run_example(path)
    assert output.startswith("120 characters, vocabulary size 6")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 10
    assert "größe\ngröße" in output.partition("sample 1")[2]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot read"), (b"", "is empty"), (b"8 bytes!", "too short"), (b"a\xff", "not UTF-8")],
)
def test_invalid_file_reports_error(run_example, tmp_path, content, message):
    path = tmp_path / "text.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        run_example(path)
