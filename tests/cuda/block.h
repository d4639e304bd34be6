// Thread block scheduler. CUDA threads are fibers, and one launch runs at a time.
#pragma once

#include <functional>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "interface.h"

namespace emulator {

inline void expect(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

// Commit groups of cp.async or wgmma operations. Each operation is deferred until a wait requires
// it, which exposes missing waits.
class AsyncGroups {
 public:
  void add(std::function<void()> operation) { open_.push_back(std::move(operation)); }
  void commit() { committed_.push_back(std::exchange(open_, {})); }
  void wait(size_t max_pending_count) {
    for (; committed_.size() > max_pending_count; committed_.erase(committed_.begin()))
      for (const auto& operation : committed_.front()) operation();
  }

 private:
  std::vector<std::function<void()>> open_;
  std::vector<std::vector<std::function<void()>>> committed_;
};

struct Thread;
using Warp = std::span<Thread>;
// A warp-wide operation, executed once all lanes have reached it.
using Collective = void (*)(Warp);

struct Thread {
  unsigned index = 0;

  int line = 0;                     // source line at which it is suspended; 0 after exit
  Collective collective = nullptr;  // null at a barrier
  const Instruction* instruction = nullptr;
  const Word* operands = nullptr;

  AsyncGroups copy_groups{}, wgmma_groups{};
  Word proxy_fence_time = 0;
  bool has_wgmma_fence = false;
};

extern Thread* current_thread;

void suspend_thread(int line, Collective collective);

// Throws std::runtime_error on an invalid memory access, divergence or an invalid instruction.
void run_grid(const Entry& entry, void* const* arguments, Dim3 grid, unsigned thread_count,
              unsigned shared_bytes);

}  // namespace emulator
