// Peak memory bandwidth, FMA throughput and launch rate of a device, from three microbenchmarks.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <mutex>

#include "autotune/device_lowering.h"
#include "autotune/peak_performance.h"
#include "treadle/lang/memory.h"
#include "treadle/profile.h"

namespace treadle {
namespace {

using namespace lang;
using Clock = std::chrono::steady_clock;

using Buffers = std::vector<runtime::BufferPtr>;

struct PeakPerformance final : runtime::DeviceState {
  explicit PeakPerformance(runtime::Context& /*context*/) {}

  std::mutex ceilings_mutex;
  std::optional<Ceilings> ceilings;
  std::atomic<double> min_busy_kernel_seconds = INFINITY;
};

// Returns a function that runs `body` `repeat_count` times and returns the host seconds per launch.
auto make_timer(runtime::Context& context, int64_t thread_count, const Buffers& buffers,
                const std::function<void(U32)>& body) {
  return [&context, buffers,
          launches = autotune::compile_parallel_for(context, "ceiling", thread_count, body)](
             int repeat_count, bool should_synchronize = true) {
    Clock::time_point start;
    context.run_unprofiled([&] {
      start = Clock::now();
      for (int i = 0; i < repeat_count; ++i) context.run_launches(launches, buffers, {});
    });
    if (should_synchronize) context.synchronize();
    return std::chrono::duration<double>(Clock::now() - start).count() / repeat_count;
  };
}

double measure_seconds_per_launch(const std::function<double(int)>& time) {
  time(1);
  const int repeat_count = std::clamp(static_cast<int>(0.03 / time(1)), 1, 1000);
  return std::min({time(repeat_count), time(repeat_count), time(repeat_count)});
}

constexpr int chain_count = 8;
constexpr int unroll_count = 32;

// Times a kernel that runs `chain_count` independent FMA chains per thread and stores their sum.
auto make_fma_timer(runtime::Context& context, int64_t thread_count, int64_t iteration_count) {
  return make_timer(context, thread_count, {context.allocate(4 * thread_count)}, [&](U32 i) {
    const F32 x = convert<F32>(i) * 1e-7F;
    Values initial_values;
    for (int chain = 0; chain < chain_count; ++chain) initial_values.push_back(x + chain);
    Vars sums(initial_values);
    for ([[maybe_unused]] const U32 iteration : range(0, add_size_argument(iteration_count))) {
      for (int step = 0; step < unroll_count * chain_count; ++step)
        sums[step % chain_count] = multiply_add(*sums[step % chain_count], x, F32(0.5F));
    }
    F32 total = 0;
    for (const Value sum : *sums) total = total + F32(sum);
    Pointer::make_output(0, Type::F32).store(i, {total});
  });
}

Ceilings measure_ceilings(runtime::Context& context) {
  const bool is_software = context.get_capabilities().is_software;
  // The buffers are much larger than any cache. Their contents are pseudorandom, because a GPU can
  // copy zeros faster than other data.
  const int64_t bytes = std::min<int64_t>(context.get_capabilities().max_binding_bytes,
                                          is_software ? 32 << 20 : 512 << 20);
  const Buffers buffers{context.allocate(bytes), context.allocate(bytes)};
  make_timer(context, bytes / 16, buffers, [](U32 i) {
    Pointer::make_output(0, Type::U32, 4)
        .store(i, {i * 0x9e3779b1U, i * 0x85ebca6bU, i * 0xc2b2ae35U, i * 0x27d4eb2fU});
  })(1);
  const auto copy = [](U32 i) {
    Pointer::make_output(1, Type::U32, 4).store(i, Pointer::make_input(0, Type::U32, 4).load(i));
  };

  autotune::warm_up_device(context);
  const int64_t iteration_count = is_software ? 4 : 128;
  const int64_t thread_count = is_software ? 1 << 14 : 1 << 20;
  return {2 * static_cast<double>(bytes) /
              measure_seconds_per_launch(make_timer(context, bytes / 16, buffers, copy)),
          2.0 * chain_count * unroll_count * static_cast<double>(iteration_count * thread_count) /
              measure_seconds_per_launch(make_fma_timer(context, thread_count, iteration_count)),
          measure_seconds_per_launch(make_timer(context, 1, buffers, copy))};
}

}  // namespace

void autotune::warm_up_device(runtime::Context& context) {
  using namespace std::chrono_literals;
  if (context.get_capabilities().is_software) return;
  std::atomic<double>& min_seconds = context.get_state<PeakPerformance>().min_busy_kernel_seconds;
  const bool is_first = std::isinf(min_seconds.load());
  const auto run_busy_kernel = make_fma_timer(context, 1 << 18, 32);
  for (const Clock::time_point end = Clock::now() + 400ms; Clock::now() < end;) {
    const double seconds = run_busy_kernel(8);
    min_seconds = std::min(min_seconds.load(), seconds);
    if (!is_first && seconds < 1.15 * min_seconds) break;
  }
}

void autotune::enqueue_busy_kernel(runtime::Context& context, double seconds) {
  constexpr int64_t thread_count = 1 << 18;
  const double seconds_per_iteration =
      KernelCost{0, 2.0 * chain_count * unroll_count * thread_count}.estimate_min_seconds();
  make_fma_timer(context, thread_count, 1 + static_cast<int64_t>(seconds / seconds_per_iteration))(
      1, false);
}

Ceilings ceilings(Device device) {
  auto& state = device.context().get_state<PeakPerformance>();
  const std::scoped_lock lock(state.ceilings_mutex);
  if (!state.ceilings) state.ceilings = measure_ceilings(device.context());
  return *state.ceilings;
}

}  // namespace treadle
