// Run-time loading of shared libraries, so that one build runs with or without them.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace treadle {

// Never unloaded: drivers start threads and register exit handlers.
class DynamicLibrary {
 public:
  // `name` is a path, or a file name for the loader's search path.
  static std::optional<DynamicLibrary> try_open(const std::string& name);
  // Opens the first of `names` that exists, or throws DeviceError with `hint`.
  static DynamicLibrary open_first(std::span<const std::string> names, std::string_view hint);

  // Returns null if the library has no such symbol.
  void* find_symbol(const char* symbol) const;
  // Throws DeviceError if the library has no such symbol.
  void* get_symbol(const char* symbol) const;

 private:
  DynamicLibrary(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}

  void* handle_;
  std::string name_;
};

// A string literal as a template argument.
template <std::size_t Size>
struct SymbolName {
  constexpr SymbolName(const char (&text)[Size]) {  // NOLINT(*-avoid-c-arrays)
    std::ranges::copy(text, characters.begin());
  }
  std::array<char, Size> characters{};
};

// A pointer to the function `Name` of a DynamicLibrary. The name is part of the type so that a test
// can check `Signature` against the library's header.
template <SymbolName Name, class Signature>
class DynamicFunction {
 public:
  using Pointer = Signature*;
  static constexpr std::string_view name = Name.characters.data();

  // A missing symbol throws DeviceError, or gives a null pointer if `is_optional`.
  explicit DynamicFunction(const DynamicLibrary& library, bool is_optional = false)
      : pointer_(reinterpret_cast<Pointer>(is_optional
                                               ? library.find_symbol(Name.characters.data())
                                               : library.get_symbol(Name.characters.data()))) {}

  operator Pointer() const { return pointer_; }

 private:
  Pointer pointer_;
};

}  // namespace treadle
