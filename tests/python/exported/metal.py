"""Runs an "msl" export on the CPU: clang compiles its source against emulator/metal_stdlib."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np

from exported.model import BufferModel, pack_words

EMULATOR_DIRECTORY = Path(__file__).parent / "emulator"
CLANG = [
    "clang++",
    "-std=c++20",
    f"-I{EMULATOR_DIRECTORY}",
    "-ffp-contract=off",
    "-fsanitize=address,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow",
    "-fno-sanitize-recover=all",
    # Kernels have no stack arrays, and instrumenting their many scalars slows compilation.
    *("-mllvm", "-asan-stack=0"),
    "-Werror",
    "-Wdouble-promotion",
    "-Wimplicit-float-conversion",
    "-Wsign-conversion",
    "-Wno-tautological-compare",
    "-Wno-unknown-attributes",
    "-Wno-unused-command-line-argument",
]
SANITIZER_ENV = {"ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=1:malloc_context_size=0"}
SIMD_WIDTH = 32


def run_command(command, **options):
    process = subprocess.run(command, capture_output=True, **options)
    assert process.returncode == 0, process.stderr.decode()[:4000]
    return process.stdout


def make_argument_expression(parameter):
    """Returns the C++ argument for a kernel `parameter`, from its address space and attribute."""
    buffer = r"(?:const )?device (\w+)\* \w+|constant (\w+)& \w+"
    if match := re.fullmatch(rf"(?:{buffer}) \[\[buffer\((\d+)\)\]\]", parameter):
        element, struct, index = match.groups()
        assert int(index) < 31
        return f"{'*' if struct else ''}static_cast<{element or struct}*>(buffers[{index}])"
    if re.fullmatch(r"uint2 \w+ \[\[threadgroup_position_in_grid\]\]", parameter):
        return "uint2(thread.group_x, thread.group_y)"
    return "thread." + re.fullmatch(r"uint \w+ \[\[(\w+)\]\]", parameter)[1]


def add_launcher(source, kernel):
    """Appends a `launch` function to `source`, and makes its threadgroup arrays static."""
    signature_pattern = (
        rf"threadgroup\({kernel['threads']}\)\]\]\nkernel void {kernel['entry']}\((.*?)\) {{"
    )
    parameters = re.search(signature_pattern, source, re.DOTALL)[1].split(",")
    arguments = ", ".join(make_argument_expression(parameter.strip()) for parameter in parameters)
    shared = r"static \1 \2\3; emulator::poison_memory(\2, sizeof(\2));"
    return f"""#line 1 "{kernel["file"]}"
{re.sub(r"(?m)^  threadgroup ([a-z_24]+) ([a-z0-9]+)([^;]+);$", shared, source)}
void launch(const emulator::Thread& thread, void* const* buffers) {{
  {kernel["entry"]}({arguments});
}}"""


class MetalRunner:
    target = "msl"

    def __init__(self, temp_directory):
        self.temp_directory = temp_directory
        run_command(
            [
                *CLANG,
                "-O1",
                "-c",
                EMULATOR_DIRECTORY / "threads.cpp",
                "-o",
                temp_directory / "threads.o",
            ]
        )

    def load(self, directory):
        return MetalModel(directory, self.temp_directory / "threads.o")


class MetalModel(BufferModel):
    def __init__(self, directory, runtime_object):
        super().__init__(directory)
        kernels = self.plan["kernels"]
        text = "#include <metal_stdlib>\n"
        for i, kernel in enumerate(kernels):
            source = (directory / kernel["file"]).read_text()
            text += f"namespace k{i} {{\n{add_launcher(source, kernel)}\n}}\n"
        table = "".join(f"k{i}::launch, " for i in range(len(kernels)))
        text += f"const emulator::Kernel table[] = {{{table}nullptr}};\n"
        text += "const emulator::Kernel* const emulator::kernels = table;\n"
        self.program = runtime_object.with_name(directory.name)
        run_command([*CLANG, runtime_object, "-xc++", "-", "-o", self.program], input=text.encode())

        self.buffers = [bytearray(b"\xff" * size) for size in self.plan["buffers"]]
        self.load_weights(directory)

    def write_buffer(self, buffer, data):
        assert len(data) <= len(self.buffers[buffer])
        self.buffers[buffer][: len(data)] = data

    def read_buffer(self, buffer):
        return bytes(self.buffers[buffer])

    def launch_all(self):
        plan = self.plan
        buffers, launches = list(self.buffers), pack_words(len(plan["launches"]))
        for launch in plan["launches"]:
            buffer_indices = [*launch["buffers"], len(buffers)]
            buffers.append(pack_words(*launch["parameters"]))
            threads = plan["kernels"][launch["kernel"]]["threads"]
            launches += pack_words(launch["kernel"], threads, SIMD_WIDTH, *launch["grid"])
            launches += pack_words(len(buffer_indices), *buffer_indices)
        memory = pack_words(len(buffers)) + b"".join(
            pack_words(len(data)) + data for data in buffers
        )
        output_bytes = run_command(
            [self.program], input=memory + launches, env=os.environ | SANITIZER_ENV
        )

        ends = np.cumsum(plan["buffers"], dtype=int)
        for buffer, (size, end) in enumerate(zip(plan["buffers"], ends, strict=True)):
            self.write_buffer(buffer, output_bytes[end - size : end])
