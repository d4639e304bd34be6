#include "platform/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "platform/process.h"

namespace treadle {
namespace {

using std::size_t;

struct Loop {
  const std::function<void(size_t)>& body;
  size_t count;
  std::atomic<size_t> next_index = 0;
  // Guarded by the pool's mutex.
  size_t worker_count = 0;
  std::exception_ptr error{};
};

// Never destroyed, and its workers are detached, so it is usable in exit handlers and no exit waits
// for it.
class ThreadPool {
 public:
  bool was_inherited_by_fork() const { return process_id_ != get_process_id(); }

  void run(Loop& loop) {
    std::unique_lock lock(mutex_);
    open_loops_.push_back(&loop);
    const size_t useful_worker_count = std::min(loop.count - 1, max_worker_count_);
    start_workers(useful_worker_count);
    for (size_t i = 0; i < useful_worker_count; ++i) loop_opened_.notify_one();
    run_iterations(loop, lock);
    worker_left_.wait(lock, [&] { return loop.worker_count == 0; });
    if (loop.error) std::rethrow_exception(loop.error);
  }

 private:
  void start_workers(size_t count) {
    try {
      for (; worker_count_ < count; ++worker_count_)
        std::thread(&ThreadPool::run_worker, this).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the caller runs the loop
    }
  }

  // Unlocks `lock` while it runs iterations. On return, `loop` has none left to start.
  void run_iterations(Loop& loop, std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    std::exception_ptr error;
    try {
      for (size_t i = loop.next_index++; i < loop.count; i = loop.next_index++) loop.body(i);
    } catch (...) {
      error = std::current_exception();
      loop.next_index = loop.count;
    }
    lock.lock();
    if (!loop.error) loop.error = std::move(error);
    std::erase(open_loops_, &loop);
  }

  [[noreturn]] void run_worker() {
    std::unique_lock lock(mutex_);
    while (true) {
      loop_opened_.wait(lock, [&] { return !open_loops_.empty(); });
      Loop& loop = *open_loops_.back();
      ++loop.worker_count;
      run_iterations(loop, lock);
      if (--loop.worker_count == 0) worker_left_.notify_all();
    }
  }

  const int process_id_ = get_process_id();
  const size_t max_worker_count_ = std::max(std::thread::hardware_concurrency(), 1U) - 1;
  std::mutex mutex_;
  std::condition_variable loop_opened_, worker_left_;
  std::vector<Loop*> open_loops_;
  size_t worker_count_ = 0;
};

// A forked child inherits the pool's locks but not its threads, so it creates a new pool.
ThreadPool& get_thread_pool() {
  static constinit std::atomic<ThreadPool*> current_pool = nullptr;
  ThreadPool* pool = current_pool;
  if (pool != nullptr && !pool->was_inherited_by_fork()) return *pool;
  auto new_pool = std::make_unique<ThreadPool>();
  return current_pool.compare_exchange_strong(pool, new_pool.get()) ? *new_pool.release() : *pool;
}

}  // namespace

void run_on_thread_pool(size_t count, const std::function<void(size_t)>& body) {
  Loop loop{body, count};
  get_thread_pool().run(loop);
}

}  // namespace treadle
