// Max pooling over the last two axes. Average pooling is a depthwise convolution.
#pragma once

#include "kernels/conv/window.h"

namespace treadle::kernels {

// image → (maxima, their int32 flat indices within the plane). Ties select the first element.
PrimitivePtr make_max_pool(const Window& window);

// (gradient of the maxima, their indices) → gradient of the image.
PrimitivePtr make_max_pool_backward(const Window& window);

}  // namespace treadle::kernels
