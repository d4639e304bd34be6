#include "ops/nn/padding.h"

#include <algorithm>

#include "base/check.h"
#include "treadle/manipulation.h"

namespace treadle {

bool nn::detail::is_same_padding(std::string_view mode) {
  if (mode != "same" && mode != "valid")
    throw_error("padding must be 'valid', 'same' or integers, got '{}'", mode);
  return mode == "same";
}

ops::ResolvedPadding ops::resolve_padding(std::string_view op, const Array& input,
                                          const Array& weight, const nn::Conv2dOptions& options) {
  if (!options.padding.is_same || input.ndim() < 2 || weight.ndim() < 2)
    return {input, options.padding};
  for (const std::int64_t stride : {options.stride.height, options.stride.width}) {
    if (stride != 1) throw_error("{}: padding='same' requires stride 1, got {}", op, stride);
  }
  // The clamps prevent overflow for values that the convolution rejects anyway.
  const auto get_total_padding = [&](int axis, std::int64_t dilation) {
    return std::clamp<std::int64_t>(dilation, 0, INT32_MAX) *
           std::clamp<std::int64_t>(weight.shape(axis) - 1, 0, INT32_MAX);
  };
  const std::int64_t height = get_total_padding(-2, options.dilation.height);
  const std::int64_t width = get_total_padding(-1, options.dilation.width);
  const nn::Size2d padding{height / 2, width / 2};
  if (height % 2 == 0 && width % 2 == 0) return {input, padding};

  // The extra zero goes at the end, as in PyTorch.
  std::vector<PadWidth> widths(input.ndim() - 2, {0, 0});
  widths.push_back({0, height % 2});
  widths.push_back({0, width % 2});
  return {pad(input, widths), padding};
}

}  // namespace treadle
