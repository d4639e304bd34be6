#include "autotune/tuning_cache.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/check.h"
#include "base/hash.h"
#include "platform/environment.h"

namespace treadle::autotune {
namespace {

// Increment this when kernels change enough that cached configurations are unlikely to be fastest.
constexpr int kernel_version = 2;

}  // namespace

TuningCache::TuningCache(const Capabilities& device) {
  const std::filesystem::path directory = get_cache_directory();
  if (directory.empty()) return;
  const Digest identity = Hasher()
                              .add(device.name, device.api, device.driver, device.workgroup_memory,
                                   device.subgroup_size, kernel_version)
                              .finish();
  path_ = directory / fmt::format("tuning-{:016x}.jsonl", identity.low);

  std::ifstream file(path_);
  for (std::string line; std::getline(file, line);) {
    try {
      const auto entry = nlohmann::json::parse(line);
      configs_.emplace(entry.at("problem").get<std::string>(),
                       entry.at("config").get<std::string>());
      for (const nlohmann::json& launch : entry.at("launches")) {
        timings_.push_back({launch.at("kernel"),
                            {launch.at("bytes"), launch.at("flops"), launch.value("speedup", 1.0)},
                            launch.at("workgroups"),
                            launch.at("seconds")});
      }
    } catch (const nlohmann::json::exception&) {
      continue;  // a malformed entry is skipped, and its problem is tuned again
    }
  }
}

std::optional<size_t> TuningCache::find(const kernels::TuningProblem& problem) const {
  const auto [first, last] = configs_.equal_range(problem.tuning_key);
  for (auto entry = first; entry != last; ++entry) {
    const auto found = std::ranges::find(problem.candidates, entry->second);
    if (found != problem.candidates.end()) return found - problem.candidates.begin();
  }
  return std::nullopt;
}

void TuningCache::add(const kernels::TuningProblem& problem, size_t best_index,
                      const std::vector<LaunchTiming>& timings) {
  timings_.insert(timings_.end(), timings.begin(), timings.end());
  configs_.emplace(problem.tuning_key, problem.candidates[best_index]);
  if (path_.empty()) return;
  std::error_code ignored;  // failure to write the cache is not an error
  std::filesystem::create_directories(path_.parent_path(), ignored);
  nlohmann::json entry{{"problem", problem.tuning_key}, {"config", problem.candidates[best_index]}};
  for (const auto& [kernel, cost, workgroups, seconds] : timings) {
    entry["launches"].push_back({{"kernel", kernel},
                                 {"bytes", cost.bytes},
                                 {"flops", cost.flops},
                                 {"speedup", cost.speedup},
                                 {"workgroups", workgroups},
                                 {"seconds", seconds}});
  }
  // The leading newline terminates any partial line from a writer that crashed.
  std::ofstream(path_, std::ios::app) << "\n" + entry.dump();
}

}  // namespace treadle::autotune
