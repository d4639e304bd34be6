// The profiler's reports: GPU time per kernel, and the timeline in Chrome's trace event format.
#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "base/check.h"
#include "runtime/context.h"
#include "treadle/profile.h"

namespace treadle {

struct Profile::State {
  explicit State(Device profiled) : device(profiled), records(device.context().begin_profiling()) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    try {
      stop();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device's next use reports it
    }
  }

  const runtime::ProfileRecords& stop() const {
    device.context().end_profiling(records);
    return *records;
  }

  Device device;
  runtime::ProfileRecordsPtr records;
};

Profile::Profile(Device device) : state_(std::make_shared<State>(device)) {}

void Profile::stop() { state_->stop(); }

std::vector<KernelTime> Profile::kernels() {
  std::map<std::string, KernelTime> by_name;
  std::map<std::string, double> simt_flops;
  for (const auto& [name, cost, interval] : state_->stop()) {
    KernelTime& total = by_name.try_emplace(name, KernelTime{name, 0, 0, 0, 0, 0}).first->second;
    ++total.launches;
    total.seconds += interval.end - interval.start;
    total.bytes += cost.bytes;
    total.flops += cost.flops;
    simt_flops[name] += cost.get_simt_equivalent_flops();
  }
  std::vector<KernelTime> sorted;
  for (auto& [name, total] : by_name) {
    const Ceilings peak = ceilings(state_->device);
    total.share_of_ceiling =
        std::max(total.bytes / peak.bytes_per_second, simt_flops[name] / peak.flops_per_second) /
        std::max(total.seconds, 1e-9);
    sorted.push_back(total);
  }
  std::ranges::sort(sorted, std::greater{}, &KernelTime::seconds);
  return sorted;
}

std::string Profile::table() {
  std::string text = fmt::format("{:>10} {:>8} {:>8} {:>8} {:>8}  kernel\n", "total us", "launches",
                                 "GB/s", "TFLOP/s", "ceiling");
  for (const auto& [name, launches, seconds, bytes, flops, peak_fraction] : kernels()) {
    text += fmt::format("{:10.1f} {:8} {:8.0f} {:8.2f} {:7.0f}%  {}\n", 1e6 * seconds, launches,
                        1e-9 * bytes / seconds, 1e-12 * flops / seconds, 100 * peak_fraction, name);
  }
  return text;
}

void Profile::save_trace(const std::filesystem::path& path) {
  nlohmann::json events = nlohmann::json::array();
  for (const auto& [name, cost, interval] : state_->stop()) {
    const double start_time = state_->records->front().interval.start;
    events.push_back({{"name", name},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", 1e6 * (interval.start - start_time)},
                      {"dur", 1e6 * (interval.end - interval.start)},
                      {"args", {{"bytes", cost.bytes}, {"flops", cost.flops}}}});
  }
  std::ofstream file(path);
  file << nlohmann::json{{"traceEvents", events}} << std::flush;
  if (!file) throw_error<Error>("profile: cannot write {}", path.string());
}

}  // namespace treadle
