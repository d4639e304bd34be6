#include "backends/cuda/cubin_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <mutex>
#include <sstream>
#include <vector>

#include "platform/environment.h"

namespace treadle::runtime::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_file_count = 8192;  // about 30 KB each

std::string format_digest(Digest value) {
  return fmt::format("{:016x}{:016x}", value.high, value.low);
}

fs::path get_cubin_path(Digest key) {
  return get_cache_directory() / "cuda" / (format_digest(key) + ".cubin");
}

void evict_oldest_files(const fs::path& directory) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  for (fs::directory_iterator file(directory, ignored), end; file != end; file.increment(ignored)) {
    if (file->path().extension() == ".cubin")
      files.emplace_back(file->last_write_time(ignored), file->path());
  }
  if (files.size() < max_file_count) return;
  std::ranges::sort(files);
  files.resize(files.size() - max_file_count / 2);
  for (const auto& [time, path] : files) fs::remove(path, ignored);
}

}  // namespace

// The driver does not validate a cubin, so each file ends with a checksum.
std::optional<std::string> load_cubin(Digest key) {
  if (get_cache_directory().empty()) return std::nullopt;
  std::ostringstream buffer;
  buffer << std::ifstream(get_cubin_path(key), std::ios::binary).rdbuf();
  const std::string_view contents = buffer.view();
  const size_t cubin_size = contents.size() - std::min(contents.size(), format_digest(key).size());
  if (contents.substr(cubin_size) != format_digest(compute_hash(contents.substr(0, cubin_size))))
    return std::nullopt;
  return std::string(contents.substr(0, cubin_size));
}

void store_cubin(Digest key, const std::string& cubin) {
  if (get_cache_directory().empty()) return;
  const fs::path path = get_cubin_path(key);
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  static std::once_flag evict_once;
  std::call_once(evict_once, evict_oldest_files, path.parent_path());
  std::ofstream(path, std::ios::binary) << cubin << format_digest(compute_hash(cubin));
}

}  // namespace treadle::runtime::cuda
