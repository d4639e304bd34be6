#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "treadle/treadle.h"

namespace treadle::tests {

// Returns an evaluated array of normal samples, which adds nothing to a test's launch count.
inline Array make_random_array(const Shape& shape, DType dtype = float32) {
  Array x = random::normal(shape, {.dtype = dtype});
  eval(x);
  return x;
}

inline std::int64_t count_launches(const std::function<void()>& body) {
  const std::int64_t before = stats().launches;
  body();
  return stats().launches - before;
}

template <class Failure>
auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Failure>(testing::HasSubstr(text));
}

}  // namespace treadle::tests
