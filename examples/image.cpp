#include "image.h"

#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>

#include <cmath>
#include <numeric>

#include "treadle/creation.h"

namespace examples {
namespace {

using Pixels = std::vector<std::uint8_t>;
constexpr size_t channel_count = 3;

// Keys's kernel, with a = -1/2.
double cubic(double x) {
  x = std::abs(x);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// Scales each row from `width` to `scaled_width` pixels, and keeps the central `size`. The result
// is transposed, so that a second call resamples the columns. Rounding matches Pillow, which
// preprocessed the published models' training data.
Pixels resample_rows(const std::uint8_t* pixels, size_t row_count, int width, double scaled_width,
                     int size) {
  const double step = width / scaled_width;
  const double filter_scale = std::max(step, 1.0);  // antialiasing: a wider filter when downscaling
  Pixels result;
  for (int x = 0; x < size; ++x) {
    const double center = (std::nearbyint((scaled_width - size) / 2) + x + 0.5) * step;
    const int first = std::max(static_cast<int>(std::lround(center - 2 * filter_scale)), 0);
    const int last = std::min(static_cast<int>(std::lround(center + 2 * filter_scale)), width);
    std::vector<double> weights;
    for (int i = first; i < last; ++i) weights.push_back(cubic((i + 0.5 - center) / filter_scale));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight = std::round(weight / total * 0x1p22) * 0x1p-22;

    for (size_t row = 0; row < row_count; ++row) {
      for (size_t channel = 0; channel < channel_count; ++channel) {
        double sum = 0;
        for (int i = first; i < last; ++i)
          sum += weights[i - first] * pixels[(row * width + i) * channel_count + channel];
        result.push_back(static_cast<std::uint8_t>(std::clamp(std::round(sum), 0.0, 255.0)));
      }
    }
  }
  return result;
}

}  // namespace

treadle::Array load_center_crop(const std::string& path, int shorter_side, int size) {
  int width = 0, height = 0;
  const std::unique_ptr<std::uint8_t, decltype(&stbi_image_free)> pixels(
      stbi_load(path.c_str(), &width, &height, nullptr, channel_count), stbi_image_free);
  if (!pixels) throw std::runtime_error(path + ": cannot read the image: " + stbi_failure_reason());
  if (width == 0 || height == 0) throw std::runtime_error(path + ": the image is empty");

  const auto scale_side = [&](double side) {
    return std::floor(side * shorter_side / std::min(width, height));
  };
  const Pixels columns = resample_rows(pixels.get(), height, width, scale_side(width), size);
  const Pixels square = resample_rows(columns.data(), size, height, scale_side(height), size);
  return treadle::asarray(square, {size, size, channel_count});
}

}  // namespace examples
