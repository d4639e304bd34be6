"""The on-disk tuning cache, across successive processes."""

import json
import os
import re
import subprocess
import sys

SCRIPT = """
import numpy as np
import treadle as tr

values = np.random.default_rng(0).integers(0, 9, (3000, 512)).astype("f4")
total = tr.compile(lambda x: tr.sum(x, axis=1))
with tr.profile() as profile:
    tr.warmup(total, tr.asarray(values))
    if tr.stats()["tunings"]:
        tr.ceilings()
assert not profile.kernels()
np.testing.assert_array_equal(total(tr.asarray(values)), values.sum(1))
print(tr.stats()["tunings"])
"""


def count_tunings(cache_directory, mode="on"):
    env = {**os.environ, "TREADLE_TUNE": mode, "TREADLE_CACHE_DIR": str(cache_directory)}
    return int(subprocess.check_output([sys.executable, "-c", SCRIPT], env=env))


def list_cache_files(cache_directory):
    # The "cuda" subdirectory is the cubin cache.
    return [path for path in cache_directory.iterdir() if path.name != "cuda"]


def test_tuning_is_cached_and_corrupted_cache_is_retuned(tmp_path):
    assert count_tunings(tmp_path, "off") == 0
    assert not list_cache_files(tmp_path)
    assert count_tunings(tmp_path) == 1
    assert count_tunings(tmp_path) == 0

    (file,) = list_cache_files(tmp_path)
    content = file.read_bytes()
    invalid_record = content.replace(b'"config":"', b'"config":"unknown=7 ')
    file.write_bytes(b"\xff\x00[1]\n" + invalid_record + content[:-9])
    assert count_tunings(tmp_path) == 1
    assert count_tunings(tmp_path) == 0


def test_cache_and_log_name_the_configuration_fields(tmp_path):
    env = {**os.environ, "TREADLE_TUNE": "log", "TREADLE_CACHE_DIR": str(tmp_path)}
    log = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True, check=True
    ).stderr
    (file,) = list_cache_files(tmp_path)
    config = json.loads(file.read_text())["config"]
    assert re.fullmatch(r"width=\d+ threads_per_row=\d+ split_count=\d+ unroll=\d+", config)
    assert config in log
