"""Times Treadle beside PyTorch, JAX and ONNX Runtime, on whichever of them is installed.

python bench/compare.py fixed
python bench/compare.py random --seed 7 --profile 3
python bench/compare.py models
TREADLE_DEVICE=webgpu python bench/compare.py fixed --peers treadle,treadle-compiled,torch,onnx
python bench/compare.py --report fixed.json random.json
"""

import argparse
import os
import random
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import summary
from case import Case, Kind, Selection
from library import Samples
from suites import PEERS, SUITES, TREADLE_PEERS
from worker import Worker, WorkerError, start_worker_with_empty_caches

# The maximum error of an element, relative to the largest magnitude in the reference's sample.
_TOLERANCE = {"float32": 1e-3, "float16": 2e-2}
_REFERENCES = ["torch", "jax", "torch-compiled", "torch-graphs", "onnx", *TREADLE_PEERS]


def find_mismatch(samples: Samples, expected: Samples, tolerance: float) -> str | None:
    if [item.shape for item in samples] != [item.shape for item in expected]:
        return "the shapes of the results differ"
    for i, (actual, reference) in enumerate(zip(samples, expected, strict=True)):
        scale = float(np.abs(reference[np.isfinite(reference)]).max(initial=0))
        relative_tolerance = max(tolerance, _TOLERANCE.get(reference.dtype.name, 0)) * (
            reference.dtype.kind == "f"
        )
        # Among subnormal numbers, one ulp exceeds the relative tolerance.
        step = float(np.finfo(reference.dtype).smallest_subnormal) if relative_tolerance else 0
        actual, reference = actual.astype(np.float64), reference.astype(np.float64)
        if not np.allclose(
            actual, reference, rtol=0, atol=max(relative_tolerance * scale, step), equal_nan=True
        ):
            return (
                f"result {i} has error {np.abs(actual - reference).max():.3g} at scale {scale:.3g}"
            )
    return None


class Comparison:
    def __init__(self, selection: Selection, peers: list[str], timeout: float) -> None:
        self.selection, self.timeout = selection, timeout
        self.seconds_spent = defaultdict[str, float](float)
        libraries = dict.fromkeys(PEERS[peer].library for peer in peers)
        self.workers = {library: Worker(library, selection, timeout) for library in libraries}
        self.libraries: dict[str, dict[str, str]] = {}
        self.skip_messages: list[str] = []
        for library, worker in self.workers.items():
            try:
                self.libraries[library] = worker.request("describe")
            except WorkerError as failure:
                self.skip_messages.append(f"Skipped {library}: {failure}")
        self.peers = [p for p in PEERS if p in peers and PEERS[p].library in self.libraries]

    def fill_compiler_caches(self, cases: list[Case], processes: int) -> None:
        """JAX has one process, because it keeps the choices that it times while compiling."""
        longest_first = sorted(cases, key=lambda case: -len(case.inputs))
        compiled = (Kind.FORWARD, Kind.BACKWARD, Kind.STEP)
        names = [case.name for case in longest_first if case.kind in compiled]
        jobs, extra = [], []
        if {"torch-compiled", "torch-graphs"} & set(self.peers):
            count = min(processes, len(names)) - 1
            extra = [
                Worker("torch", self.selection, self.timeout, TORCHINDUCTOR_COMPILE_THREADS="1")
                for _ in range(count)
            ]
            shared = iter(names)
            jobs += [(worker, shared) for worker in [self.workers["torch"], *extra]]
        if "jax" in self.peers:
            jobs.append((self.workers["jax"], iter(names)))

        def drain(job: tuple[Worker, Any]) -> None:
            for name in job[1]:
                with suppress(WorkerError):  # it is recorded when it recurs
                    job[0].request("run_once", name, "compiled")
            if job[0] in extra:
                job[0].join()

        start = time.monotonic()
        with ThreadPoolExecutor(len(jobs) + 1) as threads:
            list(threads.map(drain, jobs))
        self.seconds_spent["compiling ahead"] = time.monotonic() - start

    def run(self, case: Case) -> summary.Row:
        back_end = summary.get_back_end(self.libraries)
        is_excluded = case.needs_tensor_cores and back_end != "cuda"
        row = summary.Row(
            case.name, case.group, case.targets.get(back_end), case.transferred_bytes, is_excluded
        )
        row.tokens = case.tokens
        if "treadle" in self.peers and case.kind in (Kind.FORWARD, Kind.BACKWARD):
            try:
                row.estimate = self.workers["treadle"].request("estimate", case.name)
            except WorkerError as failure:
                row.errors["estimate"] = str(failure)
        samples: dict[str, Samples] = {}
        for peer in self.peers:
            if case.kind not in PEERS[peer].kinds:
                continue
            start = time.monotonic()
            try:
                row.seconds[peer], samples[peer] = self._measure(case, peer)
            except WorkerError as failure:
                row.errors[peer] = str(failure)
            self.seconds_spent[peer] += time.monotonic() - start
        row.reference = next((peer for peer in _REFERENCES if peer in samples), "")
        tolerance = _TOLERANCE["float16" if case.is_float16 else "float32"]
        for peer in samples:
            if mismatch := find_mismatch(samples[peer], samples[row.reference], tolerance):
                timing = f"took {1e6 * row.seconds.pop(peer):.1f} us"
                row.errors[peer] = f"differs from {row.reference}: {mismatch} ({timing})"
        return row

    def profile(self, row: summary.Row, peer: str) -> None:
        try:
            row.profile = self.workers["treadle"].request("profile", row.name, PEERS[peer].mode)
        except WorkerError as failure:
            row.errors["profile"] = str(failure)

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()
        for worker in self.workers.values():
            worker.join()

    def _measure(self, case: Case, peer: str) -> Any:
        library, request = PEERS[peer].library, ("measure", case.name, PEERS[peer].mode)
        if case.kind is not Kind.FIRST_STEP:
            return self.workers[library].request(*request)
        with start_worker_with_empty_caches(library, self.selection, self.timeout) as worker:
            return worker.request(*request)


def compare(options: argparse.Namespace) -> None:
    deadline = time.monotonic() + options.seconds
    selection = Selection(options.suite, options.seed, options.count, options.shrink)
    suite = SUITES[options.suite]
    cases = [case for case in suite.list_cases(selection) if re.search(options.filter, case.name)]
    if not cases:
        raise SystemExit(f"No case of {options.suite} matches {options.filter!r}.")
    comparison = Comparison(selection, options.peers or suite.peers, options.timeout)
    results = summary.Results(selection, comparison.libraries, comparison.peers, len(cases))
    path = options.out or Path(f"{options.suite}.json")
    results.save(path)
    comparison.fill_compiler_caches(cases, options.jobs)
    for case in cases:
        if time.monotonic() > deadline:
            break
        results.rows.append(comparison.run(case))
        results.save(path)
        print(summary.format_row(results, results.rows[-1]), flush=True)
    timed = [row for row in results.sort_slowest_first() if results.get_ranked_peer(row)]
    for row in timed[: options.profile]:
        comparison.profile(row, results.get_ranked_peer(row))
        results.save(path)
    comparison.close()
    print("", summary.format_summary(results), *comparison.skip_messages, sep="\n")
    print("Seconds spent:", ", ".join(f"{k} {v:.0f}" for k, v in comparison.seconds_spent.items()))


def _parse_peers(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(PEERS):
        raise argparse.ArgumentTypeError(f"no peer is named {', '.join(sorted(unknown))}")
    return text.split(",")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suite", nargs="?", choices=SUITES, default="fixed")
    add("--peers", type=_parse_peers, help=f"some of {','.join(PEERS)}")
    add("--filter", type=re.compile, default="", help="only cases whose name matches this pattern")
    add(
        "--seed",
        type=int,
        default=random.randrange(10**6),
        help="of the random suite (default: new)",
    )
    add("--count", type=int, default=72, help="of random cases (default: 72)")
    add("--shrink", action="store_true", help="small sizes, to try the script without a GPU")
    add("--profile", type=int, default=0, metavar="N", help="show the kernels of the N worst cases")
    add("--out", type=Path, help="written after each case (default: SUITE.json)")
    add("--seconds", type=float, default=float("inf"), help="start no case after this long")
    add("--timeout", type=float, default=150, help="seconds for one peer's case (default: 150)")
    add("--jobs", type=int, default=(os.cpu_count() or 1) - 2, help="processes for torch.compile")
    add("--report", type=Path, nargs="+", metavar="JSON", help="rewrite docs/performance.md")
    options = parser.parse_args()
    if options.report:
        import report  # it alone needs matplotlib

        report.write_report([summary.Results.load(path) for path in options.report])
    else:
        compare(options)


if __name__ == "__main__":
    main()
