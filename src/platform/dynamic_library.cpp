#include "platform/dynamic_library.h"

#include <dlfcn.h>

#include "base/check.h"

namespace treadle {

std::optional<DynamicLibrary> DynamicLibrary::try_open(const std::string& name) {
  void* const handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) return std::nullopt;
  return DynamicLibrary(handle, name);
}

DynamicLibrary DynamicLibrary::open_first(std::span<const std::string> names,
                                          std::string_view hint) {
  for (const std::string& name : names) {
    if (std::optional<DynamicLibrary> library = try_open(name)) return *std::move(library);
  }
  throw_error<DeviceError>("{} was not found: {}", names.front(), hint);
}

void* DynamicLibrary::find_symbol(const char* symbol) const { return dlsym(handle_, symbol); }

void* DynamicLibrary::get_symbol(const char* symbol) const {
  void* const address = find_symbol(symbol);
  if (address == nullptr)
    throw_error<DeviceError>("{} is too old: missing symbol {}", name_, symbol);
  return address;
}

}  // namespace treadle
