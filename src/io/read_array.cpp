#include "io/read_array.h"

#include <cstring>

#include "io/float8.h"
#include "treadle/manipulation.h"
#include "treadle/stream.h"

namespace treadle::io {
namespace {

Array read_float8_array(const ReadChunk& read_chunk, const Float8Table& table, const Shape& shape,
                        const CreationOptions& options) {
  std::vector<std::byte> encoded;
  const auto decode_chunk = [&](std::span<std::byte> chunk) {
    encoded.resize(chunk.size() / sizeof(float));
    read_chunk(encoded);
    for (size_t i = 0; i < encoded.size(); ++i)
      std::memcpy(&chunk[i * sizeof(float)], &table[std::to_integer<size_t>(encoded[i])],
                  sizeof(float));
  };
  return asarray(HostStream{decode_chunk, HostType::of<float>(), shape}, options);
}

}  // namespace

void check_loadable(const ArrayEntry& entry, const CreationOptions& options) {
  if (entry.foreign_dtype.empty()) return;
  if (find_float8_table(entry.foreign_dtype) == nullptr) {
    throw_error<TypeError>(
        "elements of type {:.40} are not supported; SafetensorsFile can load the other arrays",
        entry.foreign_dtype);
  }
  if (!options.dtype || !is_floating(*options.dtype)) {
    throw_error<TypeError>(
        "elements of type {} must be converted: pass a floating-point dtype, such as bfloat16",
        entry.foreign_dtype);
  }
}

CreationOptions get_dict_entry_options(const ArrayEntry& entry, const CreationOptions& options) {
  const bool is_float =
      entry.type.kind >= HostType::Kind::ieee_float || !entry.foreign_dtype.empty();
  return {is_float ? options.dtype : std::nullopt, options.device};
}

Array read_array(const ReadChunk& read_chunk, const ArrayEntry& entry,
                 const CreationOptions& options) {
  check_loadable(entry, options);
  if (const Float8Table* table = find_float8_table(entry.foreign_dtype))
    return read_float8_array(read_chunk, *table, entry.shape, options);

  const auto read_native_order = [&](std::span<std::byte> chunk) {
    read_chunk(chunk);
    for (size_t i = 0; entry.is_big_endian && i < chunk.size(); i += entry.type.bytes)
      std::ranges::reverse(chunk.subspan(i, entry.type.bytes));
  };
  if (!entry.is_column_major)
    return asarray(HostStream{read_native_order, entry.type, entry.shape}, options);

  // Column-major data is the row-major transpose: load that, and transpose it on the device.
  Shape shape;
  Dims axes;
  for (int axis = entry.shape.size() - 1; axis >= 0; --axis) {
    shape.push_back(entry.shape[axis]);
    axes.push_back(axis);
  }
  return copy(
      permute_dims(asarray(HostStream{read_native_order, entry.type, shape}, options), axes));
}

Array read_array(const InputFile& file, const ArrayEntry& entry, const CreationOptions& options) {
  int64_t offset = entry.offset;
  const auto read_chunk = [&](std::span<std::byte> chunk) {
    file.read(offset, chunk);
    offset += std::ssize(chunk);
  };
  return read_array(read_chunk, entry, options);
}

}  // namespace treadle::io
