// 128-bit hashes (XXH3) as cache keys. Collisions are negligible, so caches compare digests only.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/layout.h"

namespace treadle {

struct Digest {
  std::uint64_t low, high;

  friend bool operator==(Digest, Digest) = default;
  struct Hash {
    size_t operator()(Digest digest) const { return digest.low; }
  };
};

Digest compute_hash(std::string_view bytes);

// Whether equal values of T have equal bytes.
template <class T>
concept BytewiseHashable = std::has_unique_object_representations_v<T> && !std::is_array_v<T> &&
                           !std::is_same_v<T, std::string_view>;

class Hasher {
 public:
  template <class... Values>
  Hasher& add(const Values&... values) {
    (append(values), ...);
    return *this;
  }
  Digest finish() const { return compute_hash(bytes_); }

 private:
  template <BytewiseHashable T>
  void append(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value),
                  sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  }
  void append(std::string_view text) {
    append(text.size());
    bytes_.append(text);
  }
  void append(const Dims& dims) {
    append(dims.size());
    bytes_.append(reinterpret_cast<const char*>(dims.begin()), dims.size() * sizeof(int64_t));
  }
  void append(const Layout& layout) { add(layout.shape, layout.strides, layout.offset); }
  template <class T>
  void append(const std::vector<T>& items) {
    append(items.size());
    for (const T& item : items) append(item);
  }

  std::string bytes_;
};

}  // namespace treadle
