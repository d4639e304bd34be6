// Counter-based random numbers: a seed gives the same stream on every device, and a compiled
// function draws new numbers on each call.
#pragma once

#include "treadle/creation.h"
#include "treadle/variable.h"

namespace treadle::random {

// Restarts the stream. A process that never calls this takes its seed from the operating system.
void seed(std::uint64_t seed);

// The generator state for checkpoints, as three uint32 values: the draw count, then the low and
// high words of the seed.
Array get_state();
void set_state(const Array& state);

struct UniformOptions {
  double low = 0, high = 1;  // `high` itself is never drawn
  DType dtype = float32;
  std::optional<Device> device{};
};
Array uniform(const Shape& shape, const UniformOptions& options = {});

struct NormalOptions {
  double loc = 0, scale = 1;
  DType dtype = float32;
  std::optional<Device> device{};
};
Array normal(const Shape& shape, const NormalOptions& options = {});

// Uniform integers in [low, high). The default dtype is int64.
Array randint(Scalar low, Scalar high, const Shape& shape, const CreationOptions& options = {});

// A random permutation of the integers in [0, n).
Array permutation(std::int64_t n, const CreationOptions& options = {});

}  // namespace treadle::random
