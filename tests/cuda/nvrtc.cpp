// Emulated NVRTC API. The "cubin" is a shared object built by the host compiler.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>

#include "translate.h"

namespace {

enum Result : int { Success = 0, Compilation = 6 };

constexpr std::array architectures{75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

// The copy of this library at the path EMULATOR_OLD_NVRTC supports architectures up to sm_90.
std::span<const int> get_supported_architectures() {
  const char* old_path = std::getenv("EMULATOR_OLD_NVRTC");
  Dl_info self{};
  dladdr(architectures.data(), &self);
  const bool is_old = old_path != nullptr && std::strcmp(old_path, self.dli_fname) == 0;
  return {architectures.begin(),
          is_old ? std::ranges::upper_bound(architectures, 90) : architectures.end()};
}

// -fsanitize=kernel-address needs no runtime: it calls the driver's hooks before each access.
constexpr const char* compiler_command =
    "g++ -std=c++17 -O0 -w -pipe -shared -fPIC -nostdlib -fno-use-linker-plugin -fwrapv "
    "-ffp-contract=off -fno-strict-aliasing -fno-exceptions -fno-threadsafe-statics "
    "-fvisibility=hidden -fsanitize=kernel-address -include '" PRELUDE "'";

struct Program {
  std::string source, log{}, cubin{};
  bool is_ptx = false;  // the same shared object, but only `nvrtcGetPTX` returns it
};

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void compile_program(Program& program, int architecture) {
  const std::string source = emulator::translate(program.source);
  std::string directory = std::filesystem::temp_directory_path() / "nvrtc-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr)
    throw std::runtime_error("cannot create directory " + directory);
  std::ofstream(directory + "/kernel.cpp") << source;
  const std::string command = "cd '" + directory + "' && " + compiler_command +
                              " -D__CUDA_ARCH__=" + std::to_string(10 * architecture) +
                              " kernel.cpp '" DRIVER "' -o cubin 2>log";
  // NOLINTNEXTLINE(bugprone-command-processor)
  if (std::system(command.c_str()) == 0) program.cubin = read_file(directory + "/cubin");
  program.log = read_file(directory + "/log");
  std::filesystem::remove_all(directory);
}

template <class T>
Result set_output(T* output, T value) {
  *output = value;
  return Success;
}

}  // namespace

extern "C" {

// The minor version matches no release, so emulated and real cubins have distinct cache keys.
Result nvrtcVersion(int* major, int* minor) {
  *major = 13;
  return set_output(minor, REVISION);
}

const char* nvrtcGetErrorString(Result result) {
  return result == Success ? "NVRTC_SUCCESS" : "NVRTC_ERROR_COMPILATION";
}

Result nvrtcGetNumSupportedArchs(int* count) {
  return set_output<int>(count, static_cast<int>(get_supported_architectures().size()));
}

Result nvrtcGetSupportedArchs(int* list) {
  std::ranges::copy(get_supported_architectures(), list);
  return Success;
}

Result nvrtcCreateProgram(Program** program, const char* source, const char*, int,
                          const char* const*, const char* const*) {
  return set_output(program, new Program{source});
}

Result nvrtcDestroyProgram(Program** program) {
  delete *program;
  return set_output<Program*>(program, nullptr);
}

Result nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  try {
    int architecture = 75;
    for (const std::string option : std::span(options, count)) {
      if (!option.contains("=sm_") && !option.contains("=compute_")) continue;
      architecture = std::stoi(option.substr(option.find('_') + 1));
      program->is_ptx = option.contains("=compute_");
    }
    if (!std::ranges::contains(get_supported_architectures(), architecture))
      throw std::runtime_error("invalid value for --gpu-architecture (-arch)");
    compile_program(*program, architecture);
  } catch (const std::exception& error) {
    program->log = error.what();
  }
  return program->cubin.empty() ? Compilation : Success;
}

Result nvrtcGetProgramLogSize(Program* program, size_t* size) {
  return set_output(size, program->log.size() + 1);
}

Result nvrtcGetProgramLog(Program* program, char* log) {
  std::memcpy(log, program->log.c_str(), program->log.size() + 1);
  return Success;
}

Result nvrtcGetCUBINSize(Program* program, size_t* size) {
  return set_output(size, program->is_ptx ? 0 : program->cubin.size());
}

Result nvrtcGetCUBIN(Program* program, char* cubin) {
  if (!program->is_ptx) std::ranges::copy(program->cubin, cubin);
  return Success;
}

Result nvrtcGetPTXSize(Program* program, size_t* size) {
  return set_output(size, program->cubin.size());
}

Result nvrtcGetPTX(Program* program, char* ptx) {
  std::ranges::copy(program->cubin, ptx);
  return Success;
}
}
