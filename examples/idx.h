// The IDX files in which MNIST and Fashion-MNIST are published.
#pragma once

#include <filesystem>
#include <string_view>

#include "treadle/treadle.h"

namespace examples {

struct Dataset {
  treadle::Array images;  // uint8, (count, height, width)
  treadle::Array labels;  // uint8, (count,)

  std::int64_t size() const { return labels.size(); }
};

inline constexpr int class_count = 10;

// `split` is "train" or "t10k". The files may be gzipped or not.
Dataset load_dataset(const std::filesystem::path& directory, std::string_view split);

}  // namespace examples
