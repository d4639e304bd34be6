#include "kernels/core/index_arithmetic.h"

#include <utility>

namespace treadle::kernels {

U32 pop_coordinate(U32& index, int64_t extent) {
  const U32 size = lang::add_size_argument(extent);
  const U32 flat_index = std::exchange(index, index / size);
  return flat_index - index * size;
}

void emit_lower_bound(lang::Var<U32>& low, lang::Var<U32>& high,
                      const std::function<Bool(U32)>& is_less) {
  lang::repeat_until([&] {
    const U32 middle = (*low + *high) / 2;
    const Bool is_in_upper_half = is_less(middle);
    low = select(is_in_upper_half, middle + 1, *low);
    high = select(is_in_upper_half, *high, middle);
    return *low == *high;
  });
}

}  // namespace treadle::kernels
