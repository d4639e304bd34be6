#include "harness.h"

using namespace treadle::io;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  safetensors::ShardIndex index;
  try {
    index = safetensors::parse_shard_index({reinterpret_cast<const char*>(data), size});
  } catch (const treadle::Error&) {
    return 0;
  }
  const std::filesystem::path directory = "/checkpoint/";
  for (const auto& [name, shard] : index)
    require((directory / shard).lexically_normal().string().starts_with(directory.string()));
  return 0;
}
