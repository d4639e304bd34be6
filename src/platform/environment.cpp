#include "platform/environment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/check.h"

namespace treadle {

std::string get_env(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

std::string_view get_env_choice(const char* variable,
                                std::initializer_list<std::string_view> choices) {
  const std::string value = get_env(variable);
  for (const std::string_view choice : choices) {
    if (value.empty() || value == choice) return choice;
  }
  throw_error("{} is '{}', but must be one of: {}", variable, value, fmt::join(choices, ", "));
}

std::filesystem::path get_cache_directory() {
  if (std::string directory = get_env("TREADLE_CACHE_DIR"); !directory.empty()) return directory;
  for (const auto& [variable, subdirectory] : {std::pair{"XDG_CACHE_HOME", "treadle"},
                                               {"LOCALAPPDATA", "treadle"},
                                               {"HOME", ".cache/treadle"}}) {
    if (const std::string base = get_env(variable); !base.empty())
      return std::filesystem::path(base) / subdirectory;
  }
  return {};
}

}  // namespace treadle
