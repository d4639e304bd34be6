// Environment variables (TREADLE_*) and the cache directory.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace treadle {

// The value of `variable`, or an empty string if it is unset.
std::string get_env(const char* variable);

// The value of `variable`, or the first of `choices` if it is unset. Throws on any other value.
std::string_view get_env_choice(const char* variable,
                                std::initializer_list<std::string_view> choices);

// The directory of the tuning and cubin caches. Empty if no environment variable determines one.
std::filesystem::path get_cache_directory();

}  // namespace treadle
