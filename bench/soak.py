"""Soak tests for Linux: checks that memory use stays constant and planning time is linear.

python bench/soak.py shapes [--steps 100000]
python bench/soak.py chains [--operations 1000000]
python bench/soak.py planning
"""

import argparse
import multiprocessing
import random
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import treadle as tr
from treadle.nn import functional as F

MIB = 1 << 20


def get_resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def run_changing_shapes(steps: int, reports: int = 10) -> Iterator[tuple[int, int, int, int]]:
    """Trains, calls a compiled function and reads, on shapes that seldom repeat.

    Yields the step, the bytes in use and cached on the device, and those resident on the host.
    """
    rng = random.Random(0)
    table = tr.nn.Embedding(64, 8)
    optimizer = tr.optim.Adam(table.parameters())
    reduce_tokens = tr.compile(lambda x: tr.sum(x * x + 1))

    def loss(tokens: tr.Array) -> tr.Array:
        return tr.mean(F.relu(table(tokens)))

    for step in range(1, steps + 1):
        # Odd sizes need few kernel variants, so compilation does not dominate the run time.
        shape = 2 * rng.randrange(1, 32) + 1, 2 * rng.randrange(1, 256) + 1
        tokens = tr.asarray(np.full(shape, step % 64, "i4"))
        if step % 4 == 0:
            optimizer.step(tr.grad(loss, table.parameters())(tokens[0]))
        assert reduce_tokens(tokens).item() == tokens.size * ((step % 64) ** 2 + 1)
        if step % (steps // reports) == 0:
            del tokens
            stats = tr.stats()
            yield step, stats["bytes_in_use"], stats["bytes_cached"], get_resident_bytes()


def run_chain(mode: str, operations: int) -> tuple[float, float, int, int]:
    """Returns the final value of an unevaluated chain, its seconds and its peak memory."""
    one = tr.asarray([1.0])

    def chain(x: tr.Array) -> tr.Array:
        total = x
        for _ in range(operations - 1):
            total = total + x
        return tr.sum(total)

    def dropped(x: tr.Array) -> tr.Array:
        chain(x)
        return tr.sum(x)

    functions: dict[str, Callable[[tr.Array], tr.Array]] = {
        "eager": chain,
        "grad": tr.grad(chain),
        "compile": tr.compile(chain),
        "dropped in compile": tr.compile(dropped),
    }
    one.item()
    before, start = get_resident_bytes(), time.perf_counter()
    value = functions[mode](one).item()
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return value, seconds, peak - before, tr.stats()["peak_bytes"]


def build_add_chain(x: tr.Array, nodes: int) -> tr.Array:
    for _ in range(nodes // 2):  # a scalar is a node too
        x = x + 1
    return x


def build_matmul_chain(x: tr.Array, nodes: int) -> tr.Array:
    y = x
    for _ in range(nodes // 3):
        y = tr.abs(y @ x)
    return y


def build_add_tree(x: tr.Array, nodes: int) -> tr.Array:
    return (
        x * 2
        if nodes <= 3
        else build_add_tree(x, nodes // 2) + build_add_tree(x, nodes - nodes // 2)
    )


def build_reductions(x: tr.Array, nodes: int) -> list[tr.Array]:
    return [tr.sum(x * i) for i in range(nodes // 4)]


def measure_planning_seconds(graph: Callable[[tr.Array, int], object], nodes: int) -> float:
    """Of tracing, fusing and planning memory, which is what `explain` does."""
    x = tr.ones((4, 4))
    start = time.thread_time()
    tr.explain(graph, x, nodes)
    return time.thread_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("test", choices=["shapes", "chains", "planning"])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--operations", type=int, default=1_000_000)
    options = parser.parse_args()

    if options.test == "shapes":
        print(f"{'step':>8} {'in use, KiB':>12} {'cached, KiB':>12} {'host, MiB':>10}")
        for step, in_use, cached, host in run_changing_shapes(options.steps):
            print(f"{step:8} {in_use >> 10:12} {cached >> 10:12} {host / MIB:10.1f}", flush=True)
    elif options.test == "chains":
        print(f"{'':20} {'value':>8} {'seconds':>8} {'host, MiB':>10} {'device, KiB':>12}")
        for mode in ("eager", "grad", "compile", "dropped in compile"):
            with multiprocessing.get_context("spawn").Pool(1) as process_pool:
                value, seconds, host, device = process_pool.apply(
                    run_chain, (mode, options.operations)
                )
            print(f"{mode:20} {value:8.0f} {seconds:8.1f} {host // MIB:10} {device >> 10:12}")
    else:
        sizes = 1_000, 10_000, 100_000
        print(f"{'us per node':18}", *(f"{nodes:8}" for nodes in sizes))
        for graph in (build_add_chain, build_matmul_chain, build_add_tree, build_reductions):
            item = (min(measure_planning_seconds(graph, n) for _ in range(3)) / n for n in sizes)
            print(f"{graph.__name__:18}", *(f"{1e6 * seconds:8.1f}" for seconds in item))


if __name__ == "__main__":
    main()
