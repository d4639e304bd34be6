"""Tests that need a subprocess: SIGINT, exit, fork, out of memory, and no GPU."""

import os
import platform
import subprocess
import sys

import pytest

import treadle as tr

# A signal that is handled only after the wait also raises KeyboardInterrupt. Interrupting a second
# wait proves that the first one returned while the work was still queued.
INTERRUPT_SCRIPT = """
import os, signal, threading, time
import numpy as np
import treadle as tr

signal.signal(signal.SIGINT, signal.default_int_handler)
size = 512 if tr.default_device().is_software else 8192
shift = tr.asarray(np.roll(np.eye(size, dtype="f4"), 1, axis=1))
step = tr.compile(lambda x: x @ shift)

def time_step():
    start_time = time.perf_counter()
    step(shift)
    tr.synchronize()
    return time.perf_counter() - start_time

steps = int(2 / min(time_step() for _ in range(4))) + 4
x = shift
for _ in range(steps):
    x = step(x)

for _ in range(2):
    # The timer thread runs only if the wait releases the GIL. It frees an array during the wait.
    held = [step(shift)]
    threading.Timer(0.05, lambda: (held.clear(), os.kill(os.getpid(), signal.SIGINT))).start()
    try:
        {wait}
        raise SystemExit("the wait was not interrupted")
    except KeyboardInterrupt:
        pass

assert np.array_equal(x, np.roll(np.eye(size), steps + 1, axis=1))
assert int(tr.sum(tr.arange(5))) == 10
"""


def run_script(script, **options):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)


@pytest.mark.parametrize("wait", ["tr.synchronize()", "np.asarray(x)", "tr.save(FILE, x)"])
def test_sigint_interrupts_wait_and_preserves_results(wait, tmp_path):
    process = run_script(
        INTERRUPT_SCRIPT.format(wait=wait.replace("FILE", repr(str(tmp_path / "x.npy"))))
    )
    assert process.returncode == 0, process.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="Metal cannot be hidden")
def test_without_a_gpu_the_error_says_what_to_install():
    script = "import treadle as tr; print(tr.devices()); print(tr.ones(2))"
    no_gpu_env = {
        "VK_DRIVER_FILES": "/nonexistent",
        "CUDA_VISIBLE_DEVICES": "",
        "TREADLE_DEVICE": "",
    }
    process = run_script(script, env=os.environ | no_gpu_env)
    assert process.stdout == "[]\n"
    assert "DeviceError: no GPU was found" in process.stderr
    assert "apt install libvulkan1 mesa-vulkan-drivers" in process.stderr


EXIT_WHILE_BUSY_SCRIPT = """
import threading, time
import numpy as np
import treadle as tr

busy = threading.Event()
step = tr.compile(lambda x: x + 1)

def spin(x):
    while True:
        busy.set()

def run_worker():
    while True:
        {work}
        busy.set()

class DelaysExit:  # makes the thread request the GIL during interpreter finalization
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

time.delays_exit = DelaysExit()
threading.Thread(target=run_worker, daemon=True).start()
assert busy.wait(60)
"""


@pytest.mark.parametrize(
    "work",
    [
        "tr.asarray(np.ones(1000, 'f'))",
        "step(tr.ones(100)).tolist()",
        "tr.compile(spin)(tr.ones(2))",
        "tr.grad(spin)(tr.ones(2))",
    ],
)
def test_exit_is_clean_with_busy_daemon_thread(work):
    process = run_script(EXIT_WHILE_BUSY_SCRIPT.format(work=work))
    assert process.returncode == 0, process.stderr


EXIT_WITH_QUEUED_WORK_SCRIPT = """
import treadle as tr

size = 512 if tr.default_device().is_software else 8192
x = tr.ones((size, size))
for _ in range(8):
    x = x @ x
    tr.eval(x)
"""


def test_exit_is_clean_with_work_queued():
    process = run_script(EXIT_WITH_QUEUED_WORK_SCRIPT)
    assert (process.returncode, process.stderr) == (0, "")


def test_no_objects_leak_at_exit():
    script = """
import treadle as tr

model = tr.nn.Linear(2, 2)
optimizer = tr.optim.Adam(model.parameters())

@tr.compile
def step(x):
    optimizer.step(tr.grad(lambda: tr.sum(model(x)), model.parameters())())
    return {"x": x}

model.step, model.result = step, step(tr.ones(2))
"""
    process = run_script(script, env=os.environ | {"PYTHONDEVMODE": "1"})
    assert (process.returncode, process.stderr) == (0, "")


# Each child is forked while another thread is inside the library and holds its locks.
FORK_SCRIPT = """
import os, signal, threading
import treadle as tr

x = tr.asarray([1.0])
def run_worker():
    while True:
        (x + 1).tolist()
threading.Thread(target=run_worker, daemon=True).start()

for _ in range(20):
    held = tr.asarray([1.0])
    if os.fork() == 0:
        signal.alarm(20)
        del held
        for use in (x.tolist, (x + 1).tolist, lambda: tr.asarray([1.0]), tr.synchronize):
            try:
                use()
                os._exit(1)
            except tr.DeviceError as error:
                assert "after fork" in str(error)
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
assert (x + 1).tolist() == [2]
"""


def test_use_after_fork_is_an_error():
    process = run_script(FORK_SCRIPT)
    assert process.returncode == 0, process.stderr


# The exit handler is registered before any driver is loaded, like that of a host program.
CHILD_EXIT_SCRIPT = """
import ctypes, os, signal, sys
libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"exit handler ran")), None)
import treadle as tr

x = {use}
if os.fork() == 0:
    signal.alarm(20)
    sys.exit(7)
os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="calls __cxa_atexit")
@pytest.mark.parametrize(
    "use",
    ["tr.devices()", "tr.ones(2).tolist()", "tr.ones((512, 512)); x = x @ x; tr.eval(x)"],
    ids=["enumerated", "idle", "busy"],
)
def test_forked_child_exits_through_the_host_exit_handlers(use):
    process = run_script(CHILD_EXIT_SCRIPT.format(use=use))
    assert (process.returncode, process.stdout) == (7, "exit handler ran\n")


# A software device allocates from the process, so RLIMIT_AS makes the driver's allocation fail.
OUT_OF_MEMORY_SCRIPT = """
import resource
import numpy as np
import treadle as tr

x = tr.asarray(np.ones(1 << 24, "f4"))
assert (x + 1)[0].item() == tr.sum(x[:2]).item()
tr.eval(x + 1)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (600 << 20), resource.RLIM_INFINITY))
held = []
try:
    while True:
        held.append(x + 1)
        tr.eval(held[-1])
        tr.synchronize()
except MemoryError as error:
    print(error)
del held[:-1]
assert tr.sum(tr.concat([held[0], x[: 1 << 22]])[-2:]).item() == 2
assert np.asarray(held[0][:4]).tolist() == [2] * 4
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_device_recovers_from_driver_out_of_memory():
    if not tr.default_device().is_software or "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("requires a software device without ASan, so that RLIMIT_AS applies")
    process = run_script(OUT_OF_MEMORY_SCRIPT)
    assert process.returncode == 0, process.stderr
    assert "could not allocate 67108864 bytes" in process.stdout
