// The thread pool, and process exit after `fork`.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "faulty_device.h"
#include "helpers.h"
#include "platform/thread_pool.h"

namespace treadle::tests {
namespace {

size_t get_core_count() { return std::max(std::thread::hardware_concurrency(), 1U); }

size_t sum_indices_in_parallel(size_t count) {
  std::atomic<size_t> sum = 0;
  parallel_for(count, [&](size_t i) { sum += i; });
  return sum;
}

// Runs `body` once on the calling thread and on every worker.
void run_on_all_threads(const std::function<void()>& body) {
  std::latch all_started(static_cast<std::ptrdiff_t>(get_core_count()));
  parallel_for(get_core_count(), [&](size_t) {
    all_started.arrive_and_wait();
    body();
  });
}

TEST(ThreadPool, RunsEachIterationOfNestedLoopsOnce) {
  std::vector<std::atomic<int>> visit_counts(1000);
  parallel_for(
      10, [&](size_t i) { parallel_for(100, [&](size_t j) { ++visit_counts[100 * i + j]; }); });
  for (const std::atomic<int>& count : visit_counts) ASSERT_EQ(count, 1);
}

TEST(ThreadPool, ReusesItsThreads) {
  thread_local int loop_count = 0;
  run_on_all_threads([] { loop_count = 1; });
  run_on_all_threads([] { EXPECT_EQ(++loop_count, 2); });
}

TEST(ThreadPool, LoopCompletesWhileAllWorkersAreBlocked) {
  std::latch all_blocked(static_cast<std::ptrdiff_t>(get_core_count()));
  std::latch unblock(1);
  const std::jthread other([&] {
    run_on_all_threads([&] {
      all_blocked.count_down();
      unblock.wait();
    });
  });
  all_blocked.wait();
  EXPECT_EQ(sum_indices_in_parallel(100), 4950);
  unblock.count_down();
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  EXPECT_THAT([] { run_on_all_threads([] { throw ValueError("injected"); }); },
              fails_with<ValueError>("injected"));
  EXPECT_EQ(sum_indices_in_parallel(100), 4950);
}

// In a child, the sanitizers report the parent's threads and memory, and forbid new threads.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)

// Returns the wait status of a forked child that runs `body` and then calls `exit(7)`.
int run_in_child(const std::function<void()>& body) {
  std::ignore = std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    body();
    std::exit(7);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST(Fork, ChildGetsItsOwnThreadPool) {
  run_on_all_threads([] {});
  EXPECT_TRUE(testing::ExitedWithCode(7)(run_in_child([] { run_on_all_threads([] {}); })));
}

// Both are constructed before any device is enumerated.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): the test needs a static destructor
std::ofstream global_log;  // NOLINT(cert-err58-cpp)
std::optional<Array> global_array;

TEST(Fork, ChildRunsStaticDestructors) {
  const std::filesystem::path path =
      std::filesystem::path(testing::TempDir()) / ("fork-" + std::to_string(getpid()) + ".log");
  // With a second device, a driver has several threads to join at exit.
  open_extra_device(std::make_unique<FaultyAdapter>());
  global_array = make_random_array({8});
  ASSERT_EQ(global_array->to_vector<float>().size(), 8);
  const int status = run_in_child([&] {
    global_log.open(path);
    try {
      global_array->to_vector<float>();
    } catch (const DeviceError& error) {
      global_log << error.what();
    }
  });
  global_array.reset();
  EXPECT_TRUE(testing::ExitedWithCode(7)(status)) << status;
  std::string line;
  std::getline(std::ifstream(path), line);
  EXPECT_THAT(line, testing::HasSubstr("after fork"));
  std::filesystem::remove(path);
}

#endif

}  // namespace
}  // namespace treadle::tests
