#include "commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "workloads.h"

namespace treadle::cli {
namespace {

std::int64_t get_size_divisor() { return default_device().capabilities().is_software ? 64 : 1; }

// Wall time per call over many queued calls and one synchronize: the median of five runs.
double measure_seconds_per_call(const std::function<void()>& call) {
  const auto time_calls = [&](int call_count) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < call_count; ++i) call();
    synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
           call_count;
  };
  // An idle GPU takes a few tenths of a second to raise its clocks.
  for (double warmup_seconds = 0; warmup_seconds < 0.3 / static_cast<double>(get_size_divisor());)
    warmup_seconds += 4 * time_calls(4);
  const int call_count = std::clamp(static_cast<int>(0.04 / time_calls(2)), 1, 2000);
  std::array<double, 5> runs{};
  std::ranges::generate(runs, [&] { return time_calls(call_count); });
  std::ranges::sort(runs);
  return runs[2];
}

// The max absolute error over up to 64 sampled elements, relative to their expected RMS.
double compute_relative_error(const WorkloadInstance& instance, const Array& result) {
  HostInputs inputs;
  for (const Array& input : instance.inputs) inputs.push_back(input.to_vector<float>());
  std::vector<std::int64_t> indices{result.size() - 1};
  for (std::int64_t i = 0; i < std::min<std::int64_t>(result.size() - 1, 63); ++i)
    indices.push_back(i * 2654435761 % result.size());
  const std::vector<double> actual = take(result, asarray(indices)).to_vector<double>();

  double max_error = 0;
  double sum_of_squares = 0;
  for (size_t i = 0; i < indices.size(); ++i) {
    const double expected = instance.expected(inputs, indices[i]);
    if (std::isnan(actual[i])) return actual[i];
    max_error = std::max(max_error, std::abs(actual[i] - expected));
    sum_of_squares += expected * expected;
  }
  return max_error / std::sqrt(sum_of_squares / static_cast<double>(indices.size()));
}

FlatFunction make_flat_function(const WorkloadInstance& instance) {
  return [&](const Arrays& inputs) { return Outputs{{instance.run(inputs)}}; };
}

std::string get_unused_reason(Device cuda_device) try {
  cuda_stream(cuda_device);  // opens the device, or throws
  return "TREADLE_DEVICE names another device";
} catch (const DeviceError& error) {
  return error.what();
}

void print_overheads() {
  const Array x = random::normal({1024});
  eval(x);
  fmt::print("\nadd of 1,024 elements       {:8.1f} us\n",
             1e6 * measure_seconds_per_call([&] { eval(x + x); }));
  fmt::print("one operation and read-back {:8.1f} us\n",
             1e6 * measure_seconds_per_call([&] { (x + x).to_vector<float>(); }));

  std::vector<float> host((64 << 20) / get_size_divisor(), 1);
  const auto gigabytes = 1e-9 * static_cast<double>(host.size() * sizeof(float));
  const Array large = asarray(host);
  fmt::print("upload                      {:8.1f} GB/s\n",
             gigabytes / measure_seconds_per_call([&] { asarray(host); }));
  fmt::print("download                    {:8.1f} GB/s\n",
             gigabytes / measure_seconds_per_call(
                             [&] { large.copy_to(std::as_writable_bytes(std::span(host))); }));
}

}  // namespace

std::vector<Workload> select_workloads(const std::vector<std::string>& filters) {
  std::vector<Workload> all = list_memory_workloads();
  std::ranges::move(list_arithmetic_workloads(), std::back_inserter(all));
  std::erase_if(all, [&](const Workload& workload) {
    return !filters.empty() && std::ranges::none_of(filters, [&](const std::string& filter) {
      return workload.name.find(filter) != std::string::npos;
    });
  });
  if (all.empty())
    throw ValueError(fmt::format("no workload name contains any of: {}", fmt::join(filters, ", ")));
  return all;
}

void print_device_info() {
  std::optional<Device> selected_device;
  try {
    selected_device = default_device();
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): thrown again after the list
  }
  bool precedes_default = true;
  for (const Device device : devices()) {
    precedes_default = precedes_default && device != selected_device;
    const Capabilities& capabilities = device.capabilities();
    fmt::print("{}{}: {}\n", device.id(), device == selected_device ? " (default)" : "",
               capabilities.name);
    fmt::print("  driver            {}, {}{}\n", capabilities.api, capabilities.driver,
               capabilities.is_software ? " (runs on the CPU)" : "");
    fmt::print("  largest array     {} MiB\n", capabilities.max_array_bytes >> 20);
    fmt::print("  workgroup         {} threads, {} KiB\n", capabilities.max_workgroup_size,
               capabilities.workgroup_memory >> 10);
    fmt::print("  kernel bindings   {}\n", capabilities.max_buffers);
    fmt::print("  subgroups         {}\n",
               capabilities.subgroup_size > 1
                   ? fmt::format("at least {} wide", capabilities.subgroup_size)
                   : "no");
    fmt::print("  float16 storage   {}\n", capabilities.has_float16 ? "yes" : "no");
    fmt::print("  float64           {}\n", capabilities.has_float64 ? "yes" : "no");
    fmt::print("  timestamps        {}\n", capabilities.has_timestamps ? "yes" : "no");
    if (capabilities.cuda_architecture != 0)
      fmt::print("  compiles for      sm_{}\n", capabilities.cuda_architecture);
    if (capabilities.cuda_architecture != 0 && precedes_default)
      fmt::print("  not in use        {}\n", get_unused_reason(device));
  }
  for (const std::string& reason : missing_back_ends()) fmt::print("{}\n", reason);
  default_device();
}

bool run_benchmarks(const std::vector<std::string>& filters, bool show_kernels) {
  const std::vector<Workload> selected_workloads = select_workloads(filters);
  const Ceilings peak = ceilings();
  fmt::print("{}: copy bandwidth {:.0f} GB/s, FMA throughput {:.3g} TFLOP/s, launch {:.1f} us\n",
             default_device().capabilities().name, 1e-9 * peak.bytes_per_second,
             1e-12 * peak.flops_per_second, 1e6 * peak.seconds_per_launch);
  if (get_size_divisor() > 1) fmt::print("Software device: the large workloads are scaled down.\n");
  fmt::print("\n{:<22}{:>12}{:>12}{:>17}{:>9}{:>10}\n", "", "eager us", "compiled us", "rate",
             "ceiling", "error");

  bool all_passed = true;
  for (const Workload& workload : selected_workloads) {
    const WorkloadInstance instance = workload.make(get_size_divisor());
    eval(instance.inputs);
    const TraceCache traces;
    const FlatFunction function = make_flat_function(instance);
    const auto replay = [&] { return traces.call(function, instance.inputs).arrays[0]; };
    const double error = compute_relative_error(instance, replay());
    if (!(error <= instance.tolerance)) {
      fmt::print("{:<22}FAILED: error {:.1e} exceeds tolerance {:.1e}\n", workload.name, error,
                 instance.tolerance);
      all_passed = false;
      continue;
    }
    const double compiled_seconds = measure_seconds_per_call(replay);
    const double eager_seconds =
        measure_seconds_per_call([&] { eval(instance.run(instance.inputs)); });
    const bool is_compute_bound = instance.flops > 0;
    const double rate = (is_compute_bound ? instance.flops : instance.bytes) / compiled_seconds;
    fmt::print("{:<22}{:>12.1f}{:>12.1f}{:>17}{:>8.0f}%{:>10.0e}\n", workload.name,
               1e6 * eager_seconds, 1e6 * compiled_seconds,
               is_compute_bound ? fmt::format("{:.3g} TFLOP/s", 1e-12 * rate)
                                : fmt::format("{:.0f} GB/s", 1e-9 * rate),
               100 * rate / (is_compute_bound ? peak.flops_per_second : peak.bytes_per_second),
               error);
    std::fflush(stdout);
    if (show_kernels) {
      Profile profile;
      replay();
      fmt::print("{}\n", profile.table());
    }
  }
  if (filters.empty()) print_overheads();
  return all_passed;
}

void tune_workloads(const std::vector<std::string>& filters) {
  for (const Workload& workload : select_workloads(filters)) {
    const WorkloadInstance instance = workload.make(get_size_divisor());
    const std::int64_t before = stats().tunings;
    TraceCache().prepare(make_flat_function(instance), instance.inputs);
    fmt::print("{:<22}{} kernels tuned\n", workload.name, stats().tunings - before);
  }
}

}  // namespace treadle::cli
