// The named fields of a kernel configuration, which identify it in the tuning cache and the log.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

namespace treadle::kernels {

struct ConfigField {
  std::string_view name;
  int value;
};

// Returns "name=value name=value ...".
inline std::string format_fields(std::span<const ConfigField> fields) {
  std::string text;
  for (const auto& [name, value] : fields)
    text.append(text.empty() ? "" : " ").append(name).append("=").append(std::to_string(value));
  return text;
}

// A configuration is a struct of int-sized fields whose `list_fields` returns a std::array of them.
template <class Config>
std::string format_config(const Config& config) {
  const auto fields = config.list_fields();
  static_assert(std::tuple_size_v<decltype(fields)> * sizeof(int) == sizeof(Config),
                "list_fields must list every field");
  return format_fields(fields);
}

}  // namespace treadle::kernels
