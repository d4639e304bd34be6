import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_reference_doc_matches_docstrings():
    generated = subprocess.check_output(
        [sys.executable, ROOT / "tools/write_reference.py"], text=True
    )
    assert generated == (ROOT / "docs/reference.md").read_text(), "run tools/write_reference.py"
    assert "|  |" not in generated, "a public name has no docstring"
