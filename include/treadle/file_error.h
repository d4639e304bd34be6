// Separate from error.h, so that not every header depends on <filesystem>.
#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>

#include "treadle/error.h"

namespace treadle {

// The operating system could not open, read or write a file.
struct FileError : Error {
  FileError(std::string_view op, std::filesystem::path file, std::error_code cause);

  std::filesystem::path path;
  std::error_code code;
};

}  // namespace treadle
