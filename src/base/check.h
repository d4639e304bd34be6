// `throw_error`, and fmt formatters for the shapes and dtypes in error messages.
#pragma once

#include <fmt/format.h>

#include <string_view>

#include "treadle/dtype.h"
#include "treadle/error.h"
#include "treadle/shape.h"

template <>
struct fmt::formatter<treadle::Dims> : fmt::formatter<fmt::string_view> {
  auto format(const treadle::Dims& dims, format_context& context) const {
    return formatter<string_view>::format(to_string(dims), context);
  }
};

template <>
struct fmt::formatter<treadle::DType> : fmt::formatter<fmt::string_view> {
  auto format(treadle::DType dtype, format_context& context) const {
    return formatter<string_view>::format(name(dtype), context);
  }
};

namespace treadle {

template <class Exception = ValueError, class... Arguments>
[[noreturn]] void throw_error(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Exception(fmt::format(message, std::forward<Arguments>(arguments)...));
}

}  // namespace treadle
