// Sharing device memory with external CUDA code.
#include "helpers.h"

namespace treadle::tests {
namespace {

using testing::ElementsAre;

TEST(CudaView, RoundTripsOnCudaAndThrowsElsewhere) {
  constexpr CudaStream default_stream = 0;
  const Array x = asarray(std::vector{1, 2, 3, 4, 5, 6}, {2, 3});
  if (x.device().capabilities().cuda_architecture == 0) {
    EXPECT_THAT([&] { lend(x, default_stream); }, fails_with<ValueError>("only a CUDA device"));
    return;
  }
  CudaView view = lend(x.T(), default_stream);
  EXPECT_EQ(view.strides, (Dims{4, 12}));
  const Array shared = borrow(view, default_stream);
  EXPECT_EQ(lend(shared, cuda_stream()).data, view.data);
  EXPECT_THAT(shared.to_vector<int>(), ElementsAre(1, 4, 2, 5, 3, 6));

  view.strides.reset();
  const Array copied = asarray(view, default_stream, {float32});
  EXPECT_THAT(copied.to_vector<float>(), ElementsAre(1, 2, 3, 4, 5, 6));

  view.strides = Dims{INT64_MAX, 4};
  EXPECT_THAT([&] { borrow(view, {}); },
              fails_with<ValueError>("more than the device's max_array_bytes"));
  view.data = nullptr;
  EXPECT_THAT([&] { borrow(view, {}); }, fails_with<ValueError>("null"));
}

}  // namespace
}  // namespace treadle::tests
