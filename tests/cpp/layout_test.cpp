#include "base/layout.h"

#include <random>

#include "helpers.h"

namespace treadle {
namespace {

int64_t get_storage_index(const Layout& layout, int64_t flat_index) {
  int64_t storage_index = layout.offset;
  for (int axis = layout.shape.size() - 1; axis >= 0; flat_index /= layout.shape[axis--])
    storage_index += flat_index % layout.shape[axis] * layout.strides[axis];
  return storage_index;
}

// A random reshape, permutation, slice and broadcast of `count` elements.
Layout make_random_view(int64_t count, std::mt19937& engine) {
  const auto random_below = [&](int64_t limit) { return static_cast<int64_t>(engine() % limit); };
  Shape shape;
  for (int64_t factor = 2 + random_below(4); shape.size() < 3 && random_below(5) != 0;
       factor = 2 + random_below(4)) {
    if (count / shape.product() % factor == 0) shape.push_back(factor);
  }
  shape.push_back(count / shape.product());
  Dims order = make_axis_range(0, shape.size());
  if (random_below(2) == 0) std::shuffle(order.begin(), order.end(), engine);
  Layout view = Layout::make_contiguous(shape).select_axes(order);
  const auto axis = static_cast<int>(random_below(shape.size()));
  const int64_t start = random_below(view.shape[axis]);
  if (random_below(3) == 0)
    view = random_below(2) == 0
               ? view.slice_axis(axis, start, start + 1, -1)
               : view.slice_axis(axis, start, ceil_div(view.shape[axis] - start, 2), 2);
  return random_below(4) == 0 ? view.broadcast_to(Shape{2} + view.shape) : view;
}

TEST(Layout, ComposeMatchesSequentialIndexing) {
  std::mt19937 engine(1);
  int composed_count = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const Layout inner = make_random_view(120, engine);
    const Layout outer = make_random_view(inner.shape.product(), engine);
    const std::optional<Layout> composition = compose_layouts(outer, inner);
    if (!composition) continue;
    ++composed_count;
    for (int64_t i = 0; i < outer.shape.product(); ++i)
      ASSERT_EQ(get_storage_index(*composition, i),
                get_storage_index(inner, get_storage_index(outer, i)));
  }
  EXPECT_GT(composed_count, 2000);
}

TEST(Layout, TransposedMatrixCannotBeFlattened) {
  const Layout transposed = Layout::make_contiguous({4, 6}).select_axes({1, 0});
  EXPECT_FALSE(reshape(transposed, {24}));
  EXPECT_TRUE(reshape(transposed, {2, 3, 4}));
}

}  // namespace
}  // namespace treadle
