// The Metal emulator's scheduler. Reads buffers and launches from stdin, runs the launches, and
// writes the buffers to stdout. The input consists of 32-bit words: the buffer count, and each
// buffer's size and bytes; then the launch count, and each launch's kernel index, thread count,
// SIMD width, grid size (x, y), buffer count and buffer indices.
#include "threads.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace emulator {

Thread* current_thread = nullptr;

void poison_memory(void* memory, unsigned long bytes) {
  if (current_thread->thread_index_in_threadgroup == 0) std::memset(memory, 0xff, bytes);
}

float from_half(unsigned short bits) {
  const int exponent = bits / 1024 % 32;
  const auto fraction = static_cast<float>(bits % 1024);
  float size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >= 0x8000 ? -size : size;
}

unsigned short to_half(float value) {
  const float size = std::abs(value);
  int bits = std::isnan(value) ? 0x7e00 : 0x7c00;
  if (size < 65520) {
    const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
    bits = (exponent + 14) * 1024 + static_cast<int>(std::rint(std::ldexp(size, 10 - exponent)));
  }
  return static_cast<unsigned short>(bits + (std::signbit(value) ? 0x8000 : 0));
}

namespace {

void check(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "%s\n", message);
  std::_Exit(1);
}

bool is_converged(const Thread& a, const Thread& b) {
  return a.continuation ? b.continuation && a.line == b.line : !b.continuation;
}

void resume(Thread& thread) {
  current_thread = &thread;
  std::exchange(thread.continuation, {}).resume();
}

// Executes the shuffles of one SIMD-group until its lanes reach a barrier or return.
void finish_shuffles(std::span<Thread> lanes) {
  while (true) {
    for (const Thread& lane : lanes) check(is_converged(lane, lanes[0]), "a SIMD-group diverged");
    const unsigned mask = lanes[0].mask;
    if (!lanes[0].continuation || mask == 0) return;
    for (size_t i = 0; i < lanes.size(); ++i) {
      check((i ^ mask) < lanes.size(), "a shuffle's source lane is outside its SIMD-group");
      if (i < (i ^ mask)) std::swap(lanes[i].word, lanes[i ^ mask].word);
    }
    for (Thread& lane : lanes) resume(lane);
  }
}

// Runs each SIMD-group to its next barrier before starting the next, to expose missing barriers.
void run_threadgroup(Kernel kernel, void* const* buffers, unsigned thread_count,
                     unsigned simd_width, unsigned x, unsigned y) {
  const unsigned simd_group_count = (thread_count + simd_width - 1) / simd_width;
  std::vector<Thread> threads;
  for (unsigned i = 0; i < thread_count; ++i) {
    // Metal does not guarantee consecutive thread indices in a SIMD-group, so interleave them.
    const unsigned index =
        thread_count % simd_width == 0 ? i % simd_width * simd_group_count + i / simd_width : i;
    threads.push_back({index, i / simd_width, i % simd_width, simd_width, x, y});
  }
  bool has_started = false;
  do {
    for (unsigned first = 0; first < thread_count; first += simd_width) {
      const std::span lanes =
          std::span(threads).subspan(first, std::min(simd_width, thread_count - first));
      for (Thread& lane : lanes) {
        current_thread = &lane;
        has_started ? resume(lane) : kernel(lane, buffers);
      }
      finish_shuffles(lanes);
      check(is_converged(lanes[0], threads[0]), "some threads missed a barrier");
    }
    has_started = true;
  } while (threads[0].continuation);
}

void read_bytes(void* bytes, size_t size) {
  check(std::fread(bytes, 1, size, stdin) == size, "stdin is truncated");
}

unsigned read_word() {
  unsigned word = 0;
  read_bytes(&word, sizeof(word));
  return word;
}

}  // namespace
}  // namespace emulator

int main() {
  using namespace emulator;
  // One allocation per buffer, so that AddressSanitizer detects out-of-bounds accesses.
  std::vector<std::vector<std::byte>> buffers(read_word());
  for (std::vector<std::byte>& buffer : buffers) {
    buffer.resize(read_word());
    read_bytes(buffer.data(), buffer.size());
  }
  for (unsigned launches = read_word(); launches > 0; --launches) {
    const Kernel kernel = kernels[read_word()];
    const unsigned threads = read_word();
    const unsigned simd_width = read_word();
    const unsigned grid_x = read_word();
    const unsigned grid_y = read_word();
    std::vector<void*> bindings(read_word());
    for (void*& buffer : bindings) buffer = buffers.at(read_word()).data();
    for (unsigned i = 0; i < grid_x * grid_y; ++i)
      run_threadgroup(kernel, bindings.data(), threads, simd_width, i % grid_x, i / grid_x);
  }
  for (const std::vector<std::byte>& buffer : buffers)
    std::fwrite(buffer.data(), 1, buffer.size(), stdout);
}
