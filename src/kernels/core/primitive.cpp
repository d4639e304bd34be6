#include "kernels/core/primitive.h"

namespace treadle::kernels {

std::string make_axis_labels(const Dims& axes, char label) {
  std::string labels = "01234567";
  for (const int64_t axis : axes) labels[axis] = label;
  return labels;
}

}  // namespace treadle::kernels
