// Image loading with the resize and center crop that image classifiers expect.
#pragma once

#include <string>

#include "treadle/array.h"

namespace examples {

// Scales the shorter side to `shorter_side` with a bicubic filter, and returns the central `size` x
// `size` pixels as uint8 of shape (size, size, 3).
treadle::Array load_center_crop(const std::string& path, int shorter_side, int size);

}  // namespace examples
