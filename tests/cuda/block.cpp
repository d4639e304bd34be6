#include "block.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <memory>
#include <string>

#include "memory.h"

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp): swapcontext makes a system call at every switch.
namespace emulator {

Thread* current_thread = nullptr;

namespace {

struct Fiber {
  std::jmp_buf start, suspended;
  std::array<char, stack_bytes> stack;
};

std::array<std::unique_ptr<Fiber>, 1024> fibers;
std::jmp_buf scheduler;
std::vector<Thread> threads;
std::function<void()> kernel;
std::exception_ptr kernel_exception;
Dim3 grid, block;

// Never returns, so that jumping to `start` can reuse the fiber for another thread.
void fiber_main() {
  if (_setjmp(fibers[current_thread->index]->start) != 0) {
    try {
      kernel();
    } catch (...) {
      kernel_exception = std::current_exception();
    }
    current_thread->line = 0;
    current_thread->collective = nullptr;
  }
  _longjmp(scheduler, 1);
}

void make_fiber(Thread& thread) {
  current_thread = &thread;
  fibers[thread.index] = std::make_unique_for_overwrite<Fiber>();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fibers[thread.index]->stack.data(), 0, stack_bytes};
  makecontext(&context, fiber_main, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

void resume_thread(Thread& thread) {
  current_thread = &thread;
  Fiber& fiber = *fibers[thread.index];
  if (_setjmp(scheduler) == 0) _longjmp(thread.line == 0 ? fiber.start : fiber.suspended, 1);
  if (kernel_exception) std::rethrow_exception(std::exchange(kernel_exception, {}));
}

// Runs `warp` until the next barrier or the end of the kernel.
void run_warp(Warp warp) {
  while (true) {
    for (Thread& lane : warp) resume_thread(lane);
    for (const Thread& lane : warp)
      expect(lane.line == warp[0].line && lane.collective == warp[0].collective,
             "warp divergence: lanes are suspended at different synchronization points");
    if (warp[0].collective == nullptr) return;
    warp[0].collective(warp);
  }
}

// Runs one warp at a time up to the next barrier. The warp order is reversed in odd blocks, which
// exposes missing barriers.
void run_block() {
  const size_t warp_count = (threads.size() + 31) / 32;
  do {
    for (size_t i = 0; i < warp_count; ++i) {
      const size_t first = 32 * (block.x % 2 == 0 ? i : warp_count - 1 - i);
      run_warp(Warp(threads).subspan(first, std::min<size_t>(32, threads.size() - first)));
    }
    for (const Thread& thread : threads)
      expect(thread.line == threads[0].line,
             "barrier divergence: not all threads reached the same __syncthreads");
  } while (threads[0].line != 0);
}

}  // namespace

Dim3 get_thread_index() { return {current_thread->index, 0, 0}; }
Dim3 get_block_index() { return block; }
Dim3 get_block_dim() { return {static_cast<unsigned>(threads.size()), 1, 1}; }
Dim3 get_grid_dim() { return grid; }

void suspend_thread(int line, Collective collective) {
  current_thread->line = line;
  current_thread->collective = collective;
  if (_setjmp(fibers[current_thread->index]->suspended) == 0) _longjmp(scheduler, 1);
}

void sync_threads(int line) { suspend_thread(line, nullptr); }

unsigned shuffle_xor(int line, unsigned member_mask, unsigned word, unsigned mask) {
  expect(member_mask == ~0U, "__shfl_xor_sync: member_mask must be 0xffffffff");
  unsigned result = 0;
  const std::array<Word, 3> operands{reinterpret_cast<Word>(&result), word, mask};
  current_thread->operands = operands.data();
  suspend_thread(line, [](Warp warp) {
    for (const Thread& lane : warp) {
      const Word source_lane = lane.index % 32 ^ lane.operands[2];
      expect(source_lane < warp.size(), "__shfl_xor_sync: source lane is outside the warp");
      *to_pointer<unsigned>(lane.operands[0]) =
          static_cast<unsigned>(warp[source_lane].operands[1]);
    }
  });
  return result;
}

void run_grid(const Entry& entry, void* const* arguments, Dim3 grid_dim, unsigned thread_count,
              unsigned shared_bytes) {
  kernel = [&] { entry.call(arguments); };
  grid = grid_dim;
  threads.resize(thread_count);
  for (Word i = 0; i < Word{grid.x} * grid.y * grid.z; ++i) {
    block = {static_cast<unsigned>(i % grid.x), static_cast<unsigned>(i / grid.x % grid.y),
             static_cast<unsigned>(i / grid.x / grid.y)};
    for (unsigned index = 0; index < thread_count; ++index) {
      threads[index] = {index};
      if (!fibers[index]) make_fiber(threads[index]);
    }
    begin_block(entry, shared_bytes);
    try {
      run_block();
    } catch (const std::exception& error) {
      throw std::runtime_error(std::string(error.what()) + " (block " + std::to_string(i) +
                               ", thread " + std::to_string(current_thread->index) + ")");
    }
  }
}

}  // namespace emulator
// NOLINTEND(modernize-avoid-setjmp-longjmp)
