// The module tree and the layer options that C++ shares with the Python binding.
#include <ranges>

#include "helpers.h"

namespace treadle::tests {
namespace {

using testing::ElementsAre;

std::vector<std::string> get_names(const nn::NamedModules& modules) {
  const auto names = std::views::keys(modules);
  return {names.begin(), names.end()};
}

TEST(Modules, TraversalListsSharedSubmoduleOnce) {
  const nn::Linear shared(1, 1);
  const nn::Sequential model{shared, nn::Sequential{nn::Dropout(), shared}, shared};
  EXPECT_THAT(get_names(model.named_children()), ElementsAre("0", "1", "2"));
  EXPECT_THAT(get_names(model.named_modules()), ElementsAre("", "0", "1", "1.0"));
  EXPECT_EQ(model.children().size(), 2U);

  model.eval();
  model.set_training(true);
  std::vector<bool> flags;
  for (const nn::Module& module : model.modules()) flags.push_back(module.training());
  EXPECT_THAT(flags, ElementsAre(true, false, false, false));
}

TEST(Modules, SamePaddingPutsExtraZeroAtEnd) {
  const Array signal = asarray(std::array{1.0F, 2.0F, 3.0F}, {1, 3});
  const Array taps = asarray(std::array{1.0F, 10.0F}, {1, 1, 2});
  EXPECT_THAT(nn::conv1d(signal, taps, {.padding = "same"}).to_vector<float>(),
              ElementsAre(21, 32, 3));
  EXPECT_THAT(nn::conv1d(signal, taps, {.padding = "valid"}).to_vector<float>(),
              ElementsAre(21, 32));
  EXPECT_THAT(nn::conv1d(signal, taps, {.padding = "same", .dilation = 2}).to_vector<float>(),
              ElementsAre(20, 31, 2));

  const Array image = asarray(std::array{1.0F, 2.0F, 3.0F, 4.0F}, {1, 2, 2});
  const Array filter = ones({1, 1, 2, 2});
  EXPECT_THAT(nn::conv2d(image, filter, {.padding = "same"}).to_vector<float>(),
              ElementsAre(10, 6, 7, 4));
  const nn::LayerGradients gradients =
      nn::conv2d_backward(ones({1, 2, 2}), image, filter, {.padding = "same"});
  EXPECT_THAT(gradients.input.to_vector<float>(), ElementsAre(1, 2, 2, 4));
  EXPECT_THAT(gradients.weight.to_vector<float>(), ElementsAre(10, 6, 7, 4));
  EXPECT_EQ(nn::Conv2d(1, 3, {4, 3}, {.padding = "same"})(image).shape(), (Shape{3, 2, 2}));
  EXPECT_EQ(nn::Conv2d(1, 3, 1, {.padding = {0, 1}})(image).shape(), (Shape{3, 2, 4}));
}

TEST(Modules, RejectsInvalidPaddingMode) {
  const Array image = ones({1, 2, 2}), filter = ones({1, 1, 1, 1});
  EXPECT_THAT([&] { nn::conv2d(image, filter, {.padding = "full"}); },
              fails_with<ValueError>("got 'full'"));
  const auto convolve_with_stride = [&] {
    nn::conv2d(image, filter, {.stride = 2, .padding = "same"});
  };
  EXPECT_THAT(convolve_with_stride, fails_with<ValueError>("requires stride 1, got 2"));
}

TEST(Modules, BatchNormChecksInputRank) {
  const Array matrix = ones({3, 2}), images = ones({3, 2, 1, 1});
  EXPECT_THAT([&] { nn::BatchNorm2d(2)(matrix); },
              fails_with<ValueError>("rank 4, got shape (3, 2)"));
  EXPECT_THAT([&] { nn::BatchNorm1d(2)(images); }, fails_with<ValueError>("rank 2 or 3"));
  EXPECT_EQ(nn::BatchNorm1d(2)(matrix).shape(), matrix.shape());
  EXPECT_EQ(nn::BatchNorm(2)(images).shape(), images.shape());
}

}  // namespace
}  // namespace treadle::tests
