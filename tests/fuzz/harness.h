// Fuzzing invariant: a parser either throws treadle::Error or returns in-bounds entries.
#pragma once

#include <cstdlib>

#include "io/header.h"

namespace treadle::io {

inline void require(bool condition) {
  if (!condition) std::abort();
}

// Calls `parse` as `load` does, then passes the result to `check`, which must not throw.
template <FileFormat format, auto header_size, auto parse>
int fuzz_parser(const std::uint8_t* data, size_t size, const auto& check) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  std::optional<decltype(parse(file, 0))> parsed;
  int64_t header = 0;
  try {
    const std::string_view prefix = file.substr(0, file_prefix_bytes);
    if (detect_format(prefix) != format) return 0;
    header = header_size(prefix, std::ssize(file));
    require(header <= std::ssize(file));
    // An exact-size copy, so that AddressSanitizer detects reads past the header.
    const std::vector<char> bytes(file.begin(), file.begin() + header);
    parsed = parse({bytes.data(), bytes.size()}, std::ssize(file));
  } catch (const Error&) {
    return 0;
  }
  check(*parsed, header, std::ssize(file));
  return 0;
}

}  // namespace treadle::io
