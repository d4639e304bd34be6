#include "idx.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace examples {
namespace {

namespace fs = std::filesystem;

// The usual name is train-images-idx3-ubyte.gz; some tools extract it as train-images.idx3-ubyte.
fs::path find_file(const fs::path& directory, const std::string& stem, int rank) {
  for (const char* pattern : {"{}-idx{}-ubyte.gz", "{}-idx{}-ubyte", "{}.idx{}-ubyte"}) {
    fs::path path = directory / fmt::format(fmt::runtime(pattern), stem, rank);
    if (fs::is_regular_file(path)) return path;
  }
  throw std::runtime_error(fmt::format("{} has no file {}-idx{}-ubyte, with or without .gz",
                                       directory.string(), stem, rank));
}

// A header of big-endian words (0x0800 + rank, then the sizes), and one byte for each element.
treadle::Array read_idx(const fs::path& path, int rank) {
  const auto make_error = [&](std::string_view cause) {
    return std::runtime_error(fmt::format("{}: {}", path.string(), cause));
  };
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.string().c_str(), "rb"),
                                                        gzclose);
  if (!file) throw make_error("cannot be opened");
  // Reads in 4 MiB chunks, so that a corrupted header cannot allocate much more than the data size.
  const auto read_bytes = [&](std::int64_t count) {
    std::vector<std::uint8_t> bytes;
    for (int bytes_read = 1; bytes_read > 0 && std::ssize(bytes) < count;) {
      const size_t offset = bytes.size();
      bytes.resize(std::min<size_t>(count, offset + (1U << 22U)));
      bytes_read = gzread(file.get(), &bytes[offset], static_cast<unsigned>(bytes.size() - offset));
      int error = Z_OK;
      gzerror(file.get(), &error);
      if (error != Z_OK) throw make_error("the gzip data is corrupted or truncated");
      bytes.resize(offset + bytes_read);
    }
    return bytes;
  };
  const auto read_word = [&] {
    const std::vector<std::uint8_t> bytes = read_bytes(4);
    if (bytes.size() < 4) throw make_error("is too short for an IDX header");
    std::int64_t word = 0;
    for (const std::uint8_t byte : bytes) word = word * 256 + byte;
    return word;
  };

  if (read_word() != 0x800 + rank)
    throw make_error(fmt::format("is not an IDX file of dtype uint8 and rank {}", rank));
  treadle::Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(read_word());
    if (shape[axis] == 0 || shape[axis] > INT32_MAX || shape.product() > INT32_MAX)
      throw make_error(
          fmt::format("the header has an invalid size ({}) for axis {}", shape[axis], axis));
  }
  const std::vector<std::uint8_t> bytes = read_bytes(shape.product() + 1);
  if (std::ssize(bytes) != shape.product()) {
    throw make_error(fmt::format("contains {} data than its shape {} requires",
                                 std::ssize(bytes) < shape.product() ? "less" : "more",
                                 to_string(shape)));
  }
  return treadle::asarray(bytes, shape);
}

}  // namespace

Dataset load_dataset(const fs::path& directory, std::string_view split) {
  if (!fs::is_directory(directory))
    throw std::runtime_error(fmt::format("{} is not a directory", directory.string()));
  const fs::path labels = find_file(directory, fmt::format("{}-labels", split), 1);
  Dataset data{read_idx(find_file(directory, fmt::format("{}-images", split), 3), 3),
               read_idx(labels, 1)};
  if (data.images.shape(0) != data.size()) {
    throw std::runtime_error(fmt::format("{}: has {} labels for {} images", labels.string(),
                                         data.size(), data.images.shape(0)));
  }
  if (const int max_label = treadle::max(data.labels).item<int>(); max_label >= class_count) {
    throw std::runtime_error(fmt::format("{}: has the label {}, but there are {} classes",
                                         labels.string(), max_label, class_count));
  }
  return data;
}

}  // namespace examples
