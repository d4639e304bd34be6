#include "backends/cuda/nvrtc.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "backends/cuda/cubin_cache.h"
#include "codegen/cuda.h"

namespace treadle::runtime::cuda {
namespace {

// In ascending order.
std::vector<int> list_architectures(const NvrtcApi& api) {
  int count = 0;
  api.get_architecture_count(&count);
  std::vector<int> architectures(count);
  api.get_architectures(architectures.data());
  return architectures;
}

NvrtcApi select_nvrtc(int architecture) {
  const std::vector<std::string> paths = list_versioned_library_paths("libnvrtc.so");
  for (const std::string& path : paths) {
    if (std::optional<DynamicLibrary> library = DynamicLibrary::try_open(path)) {
      NvrtcApi api{*std::move(library)};
      if (std::ranges::contains(list_architectures(api), architecture)) return api;
    }
  }
  return {DynamicLibrary::open_first(
      paths, "pip install 'treadle[cuda]', or install CUDA toolkit 12 or later")};
}

}  // namespace

NvrtcCompiler::NvrtcCompiler(int device_architecture)
    : api_(select_nvrtc(device_architecture)), architecture_(device_architecture) {
  api_.get_version(&version_.front(), &version_.back());
  for (const int supported : list_architectures(api_)) {
    if (supported <= device_architecture) architecture_ = supported;
  }
  generates_ptx_ = architecture_ != device_architecture;
}

std::string NvrtcCompiler::get_description() const {
  return fmt::format(
      "NVRTC {}{}", fmt::join(version_, "."),
      generates_ptx_ ? fmt::format(" through PTX for compute_{}", architecture_) : "");
}

std::string NvrtcCompiler::compile(const std::string& name, const std::string& source) const {
  std::vector<std::string> required_options = codegen::get_cuda_options(architecture_);
  if (generates_ptx_) required_options.front() = fmt::format("-arch=compute_{}", architecture_);
  std::vector options{"-w"};
  for (const std::string& option : required_options) options.push_back(option.c_str());
  if (version_ >= std::array{12, 4}) options.push_back("--minimal");
  if (version_ >= std::array{12, 9}) options.push_back("--no-cache");  // see cubin_cache.h
  const Digest key =
      compute_hash(fmt::format("{} {}\n{}", version_, fmt::join(options, " "), source));
  if (std::optional<std::string> cached_image = load_cubin(key)) return *std::move(cached_image);

  NvrtcApi::RawProgram program = nullptr;
  const std::unique_ptr<NvrtcApi::RawProgram, int (*)(NvrtcApi::RawProgram*)> owner(
      &program, api_.destroy_program);
  const auto read_output = [&](auto get_size, auto get_data) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    get_data(program, bytes.data());
    return bytes;
  };
  int status = api_.create_program(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  if (status == 0)
    status = api_.compile_program(program, static_cast<int>(options.size()), options.data());
  if (status != 0) {
    throw_error<DeviceError>("NVRTC failed while compiling the kernel {} (error {}): {}", name,
                             status, read_output(api_.get_log_size, api_.get_log).c_str());
  }
  std::string image = generates_ptx_ ? read_output(api_.get_ptx_size, api_.get_ptx)
                                     : read_output(api_.get_cubin_size, api_.get_cubin);
  store_cubin(key, image);
  return image;
}

}  // namespace treadle::runtime::cuda
