// A custom kernel with a gradient: the total length of each row's polyline.
#include <iostream>

#include "treadle/kernel.h"
#include "treadle/treadle.h"

namespace tr = treadle;
using namespace treadle::lang;

namespace {

// The length of the segment that starts at index `i` of a row of heights, one unit apart.
F32 compute_segment_length(const tr::KernelInput& heights, U32 i) {
  return hypot(F32(heights[i + 1]) - F32(heights[i]), 1);
}

// One workgroup per row. Each thread computes a partial sum, then shared memory reduces them.
void sum_segment_lengths(const tr::CustomKernel::Inputs& in, const tr::CustomKernel::Outputs& out) {
  const U32 row = workgroup_index();
  const U32 column_count = in[0].size(1);
  Var<F32> partial_sum(0);
  for (const U32 i : range(thread_index(), column_count - 1, workgroup_size()))
    partial_sum = *partial_sum + compute_segment_length(in[0], row * column_count + i);

  const Shared sums(Type::F32, workgroup_size());
  sums.store(thread_index(), {*partial_sum});
  for (int half = workgroup_size() / 2; half > 0; half /= 2) {  // a C++ loop, so it is unrolled
    barrier();
    when(thread_index() < half, [&] {
      sums.store(thread_index(),
                 {F32(sums.load(thread_index())[0]) + F32(sums.load(thread_index() + half)[0])});
    });
  }
  when(thread_index() == 0, [&] { out[0].store(row, sums.load(0)[0]); });
}

tr::Array compute_lengths(const tr::Array& heights) {
  static const tr::CustomKernel kernel("lengths", sum_segment_lengths);
  const std::int64_t row_count = heights.shape(0);
  const tr::Array result =
      kernel({heights}, {{.shape = {row_count}}},
             {.workgroups = row_count, .threads = 64, .writes_everything = true})[0];

  // A segment contributes rise / length to its right endpoint, and the negation to its left.
  return tr::with_gradient(
      result, {heights}, [heights](const tr::Array& gradient, const tr::Array&) {
        const tr::Array rise = heights[{tr::ellipsis, tr::Slice{.start = 1}}] -
                               heights[{tr::ellipsis, tr::Slice{.stop = -1}}];
        const tr::Array segment_gradient = tr::expand_dims(gradient, 1) * rise / tr::hypot(rise, 1);
        return tr::Arrays{tr::pad(segment_gradient, {{0, 0}, {1, 0}}) -
                          tr::pad(segment_gradient, {{0, 0}, {0, 1}})};
      });
}

}  // namespace

int main() try {
  const tr::Array heights = tr::asarray(std::vector{0.0, 0.0, 0.0, 0.0, 0.75, 0.0}, {2, 3});
  std::cout << compute_lengths(heights) << '\n';
  std::cout << tr::grad([](const tr::Array& x) { return tr::sum(compute_lengths(x)); })(heights)
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
