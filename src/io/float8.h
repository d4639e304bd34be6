// The 8-bit floating-point formats of .safetensors. There is no such dtype: elements are decoded on
// the host through a lookup table.
#pragma once

#include <array>
#include <string_view>

namespace treadle::io {

using Float8Table = std::array<float, 256>;  // the value of each bit pattern

// Returns nullptr unless `dtype_name`, such as "F8_E4M3", is one of these formats.
const Float8Table* find_float8_table(std::string_view dtype_name);

}  // namespace treadle::io
