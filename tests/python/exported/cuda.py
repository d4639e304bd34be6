"""Runs a "cuda" export through the driver API and NVRTC, either NVIDIA's or the emulator's."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p

from .model import BufferModel, pack_words

MAX_DYNAMIC_SHARED_SIZE_BYTES, COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 8, 75, 76


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class Library:
    """Calls C functions and checks their status. `call_with_output` returns the first argument."""

    def __init__(self, name):
        self.library = ctypes.CDLL(name)

    def __call__(self, name, *arguments):
        status = getattr(self.library, name)(*arguments)
        assert status == 0, f"{name} failed with {status}"

    def call_with_output(self, name, *arguments, output_type=c_void_p):
        output = output_type()
        self(name, byref(output), *arguments)
        return output


class CudaRunner:
    target = "cuda"

    def __init__(self):
        self.cu = cu = Library("libcuda.so.1")
        try:
            self.nvrtc = Library("libnvrtc.so.13")
        except OSError:
            self.nvrtc = Library("libnvrtc.so.12")
        cu("cuInit", 0)
        cu("cuCtxPushCurrent_v2", cu.call_with_output("cuDevicePrimaryCtxRetain", 0))
        self.stream = cu.call_with_output("cuStreamCreate", 1)
        major, minor = (
            cu.call_with_output("cuDeviceGetAttribute", i, 0, output_type=c_int)
            for i in (COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR)
        )
        self.architecture = 10 * major.value + minor.value

    def close(self):
        self.cu.call_with_output("cuCtxPopCurrent_v2")

    def compile(self, source, options):
        if options[0] != "-arch=sm_90a":
            options = [f"-arch=sm_{self.architecture}", *options[1:]]
        program, size = (
            self.nvrtc.call_with_output("nvrtcCreateProgram", source, b"", 0, None, None),
            c_size_t(),
        )
        option_array = (c_char_p * len(options))(*map(str.encode, options))
        self.nvrtc("nvrtcCompileProgram", program, len(options), option_array)
        self.nvrtc("nvrtcGetCUBINSize", program, byref(size))
        cubin = ctypes.create_string_buffer(size.value)
        self.nvrtc("nvrtcGetCUBIN", program, cubin)
        self.nvrtc("nvrtcDestroyProgram", byref(program))
        return self.cu.call_with_output("cuModuleLoadData", cubin)

    def load(self, directory):
        return CudaModel(directory, self)


class CudaModel(BufferModel):
    def __init__(self, directory, runner):
        super().__init__(directory)
        self.cu, self.stream, self.functions = runner.cu, runner.stream, []
        for kernel in self.plan["kernels"]:
            source = (directory / kernel["file"]).read_bytes()
            module = runner.compile(source, self.plan["compile_options"])
            function = self.cu.call_with_output(
                "cuModuleGetFunction", module, kernel["entry"].encode()
            )
            self.cu(
                "cuFuncSetAttribute",
                function,
                MAX_DYNAMIC_SHARED_SIZE_BYTES,
                kernel["shared_bytes"],
            )
            self.functions.append(function)
        self.buffers = [
            self.cu.call_with_output("cuMemAlloc_v2", c_size_t(n)) for n in self.plan["buffers"]
        ]
        self.load_weights(directory)

    def write_buffer(self, buffer, data):
        size = c_size_t(len(data))
        self.cu("cuMemcpyHtoDAsync_v2", self.buffers[buffer], data, size, self.stream)
        self.cu("cuStreamSynchronize", self.stream)

    def read_buffer(self, buffer):
        data = ctypes.create_string_buffer(self.plan["buffers"][buffer])
        size = c_size_t(len(data))
        self.cu("cuMemcpyDtoHAsync_v2", data, self.buffers[buffer], size, self.stream)
        self.cu("cuStreamSynchronize", self.stream)
        return data.raw

    def launch(self, kernel, buffers, parameters, grid):
        entry = self.plan["kernels"][kernel]
        values = [self.buffers[buffer] for buffer in buffers]
        values.append(ctypes.create_string_buffer(pack_words(*parameters)))
        arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
        block = entry["threads"], 1, 1
        config = LaunchConfig((*grid, 1), block, entry["shared_bytes"], self.stream)
        self.cu("cuLaunchKernelEx", byref(config), self.functions[kernel], arguments, None)

    def launch_all(self):
        for launch in self.plan["launches"]:
            self.launch(**launch)
