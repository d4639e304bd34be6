// Writes an export to a directory that may contain a previous export and unrelated files.
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "base/check.h"
#include "platform/file.h"
#include "treadle/export.h"
#include "treadle/io.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr const char* plan_file = "plan.json";
constexpr const char* weights_file = "weights.safetensors";

// Returns the files in `directory` that belong to a previous export, according to its plan.json.
std::set<std::string> list_previous_export_files(const fs::path& directory) {
  std::set<std::string> listed_files{plan_file, weights_file};
  if (!fs::is_regular_file(directory / plan_file)) return {};
  try {
    const auto plan = nlohmann::json::parse(std::ifstream(directory / plan_file));
    if (plan.at("generator") != "treadle") return {};
    for (const auto& kernel : plan.at("kernels"))
      listed_files.insert(kernel.at("file").get<std::string>());
  } catch (const nlohmann::json::exception&) {
    return {};
  }
  // File names from plan.json are only compared, never opened, which rules out path traversal.
  std::set<std::string> existing_files;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    std::string name = entry.path().filename().string();
    if (entry.is_regular_file() && listed_files.contains(name))
      existing_files.insert(std::move(name));
  }
  return existing_files;
}

// A temporary directory that holds the new files until all are written, so that a failed write
// (such as a full disk) does not corrupt a previous export.
class StagingDirectory {
 public:
  explicit StagingDirectory(const fs::path& directory) {
    do {
      path_ = directory / fmt::format(".export-{:08x}", std::random_device()());
    } while (!fs::create_directory(path_));
  }
  StagingDirectory(const StagingDirectory&) = delete;
  StagingDirectory& operator=(const StagingDirectory&) = delete;
  ~StagingDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path operator/(const std::string& name) const { return path_ / name; }

 private:
  fs::path path_;
};

void write_text_file(const fs::path& path, const std::string& text) {
  io::OutputFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace

void Export::save(const fs::path& directory) const try {
  std::map<std::string, std::string> text_files = kernels;
  text_files.emplace(plan_file, plan);
  std::vector<std::string> names{weights_file};
  for (const auto& [name, text] : text_files) names.push_back(name);

  fs::create_directories(directory);
  std::set<std::string> previous_files = list_previous_export_files(directory);
  for (const std::string& name : names) {
    if (previous_files.erase(name) == 0 && fs::exists(fs::symlink_status(directory / name))) {
      throw_error(
          "export: {} already exists and is not part of a previous export: choose another "
          "directory",
          (directory / name).string());
    }
  }

  const StagingDirectory staging(directory);
  treadle::save(staging / weights_file, weights);
  for (const auto& [name, text] : text_files) write_text_file(staging / name, text);
  for (const std::string& name : names) fs::rename(staging / name, directory / name);
  for (const std::string& stale_file : previous_files) fs::remove(directory / stale_file);
} catch (const fs::filesystem_error& error) {
  throw FileError("export", error.path1(), error.code());
}

}  // namespace treadle
