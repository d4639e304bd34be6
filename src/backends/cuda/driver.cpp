#include "backends/cuda/driver.h"

#include "platform/environment.h"

namespace treadle::runtime::cuda {

const DriverApi& get_driver() {
  // Never destroyed, so that it outlives every array.
  static const auto* const api = new DriverApi{DynamicLibrary::open_first(
      std::array{std::string("libcuda.so.1")}, "no NVIDIA driver is installed")};
  return *api;
}

void check_result(Result result, std::string_view operation_name) {
  if (result == cu::success) return;
  const char* description = nullptr;
  get_driver().get_error_string(result, &description);
  const std::string message = fmt::format("CUDA failed while {}: {} (error {})", operation_name,
                                          description != nullptr ? description : "", result);
  if (result == cu::error_out_of_memory) throw MemoryError(message);
  throw DeviceError(message);
}

int get_driver_version() {
  int version = 0;
  check_result(get_driver().get_version(&version), "querying the driver version");
  return version;
}

std::vector<std::string> list_library_paths(const std::string& file_name) {
  std::vector<std::string> paths{file_name};
  for (const std::string& toolkit : {get_env("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    if (!toolkit.empty()) paths.push_back(fmt::format("{}/lib64/{}", toolkit, file_name));
  }
  return paths;
}

std::vector<std::string> list_versioned_library_paths(std::string_view stem) {
  std::vector<std::string> paths;
  for (int major = std::max(get_driver_version() / 1000, 12); major >= 12; --major)
    std::ranges::move(list_library_paths(fmt::format("{}.{}", stem, major)),
                      std::back_inserter(paths));
  return paths;
}

Stream make_stream() {
  return create_handle<Stream>("creating a stream", get_driver().create_stream,
                               cu::stream_non_blocking);
}

Event make_event(bool enable_timing) {
  return create_handle<Event>("creating an event", get_driver().create_event,
                              enable_timing ? 0 : cu::event_disable_timing);
}

}  // namespace treadle::runtime::cuda
