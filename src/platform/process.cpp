#include "platform/process.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

namespace treadle {
namespace {

std::atomic<bool> is_child = false;
std::atomic<int> thread_count_at_fork = 0;

void record_thread_count() {
  struct stat tasks{};
  if (::stat("/proc/self/task", &tasks) == 0)
    thread_count_at_fork = static_cast<int>(tasks.st_nlink) - 2;
}

// Mesa's exit handler joins its threads, also in a child, where they do not exist. There, glibc has
// moved their descriptors to its stack cache, which the first join trims, so the next join crashes.
// New threads take those descriptors back from the cache and return at once. They are never joined
// here, so the driver's joins find finished threads.
void make_inherited_threads_joinable() {
  constexpr int max_unjoined_thread_count = 16;  // finished threads, which /proc does not list
  if (!is_child) return;
  const int thread_count = thread_count_at_fork.exchange(0);
  if (thread_count <= 1) return;
  for (int i = 0; i < thread_count + max_unjoined_thread_count; ++i) {
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, [](void*) -> void* { return nullptr; }, nullptr) != 0)
      return;
  }
}

}  // namespace

int get_process_id() { return ::getpid(); }

void register_fork_handler() {
  static std::once_flag register_once;
  std::call_once(register_once,
                 [] { pthread_atfork(record_thread_count, nullptr, [] { is_child = true; }); });
  std::atexit(make_inherited_threads_joinable);
}

bool is_forked_child() { return is_child; }

}  // namespace treadle
