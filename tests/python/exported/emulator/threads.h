// The interface between emulated Metal kernels and the scheduler in threads.cpp.
#pragma once

#include <coroutine>

namespace emulator {

// One thread of a threadgroup. Fields that correspond to Metal attributes have the same names.
struct Thread {
  unsigned thread_index_in_threadgroup, simdgroup_index_in_threadgroup, thread_index_in_simdgroup;
  unsigned threads_per_simdgroup, group_x, group_y;

  std::coroutine_handle<> continuation{};  // null after the kernel returns
  int line = 0;                            // source line of the pending barrier or shuffle
  unsigned mask = 0;                       // the shuffle's XOR mask; zero at a barrier
  unsigned word = 0;                       // the shuffle's operand, replaced by its result
};

extern Thread* current_thread;

using Kernel = void (*)(const Thread& thread, void* const* buffers);
extern const Kernel* const kernels;

template <class T>
struct BarrierAwaiter {
  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> continuation) const {
    current_thread->continuation = continuation;
    current_thread->line = line;
    current_thread->mask = mask;
    current_thread->word = word;
  }
  T await_resume() const { return __builtin_bit_cast(T, current_thread->word); }

  int line;
  unsigned mask, word;
};

// Threadgroup memory is initially undefined: thread 0 fills `memory` with NaN.
void poison_memory(void* memory, unsigned long bytes);

unsigned short to_half(float value);
float from_half(unsigned short bits);

}  // namespace emulator

template <class... Arguments>
struct std::coroutine_traits<void, Arguments...> {
  struct promise_type {
    void get_return_object() {}
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
};
