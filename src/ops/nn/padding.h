// Resolves a convolution's padding="same" to explicit sizes.
#pragma once

#include "treadle/nn/functional.h"

namespace treadle::ops {

struct ResolvedPadding {
  Array input;  // with one trailing zero appended to each axis whose total padding is odd
  nn::Size2d padding;
};

// `input` and `weight` end in two spatial axes. An invalid rank or dilation is left for the
// convolution to report.
ResolvedPadding resolve_padding(std::string_view op, const Array& input, const Array& weight,
                                const nn::Conv2dOptions& options);

}  // namespace treadle::ops
