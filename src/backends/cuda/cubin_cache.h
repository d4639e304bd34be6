// On-disk cubin cache, one file per kernel. A cache directory that is missing, corrupted, read-only
// or shared with other processes can cause recompilation, but never a wrong result. For a GPU that
// NVRTC does not support, the files hold PTX.
#pragma once

#include <optional>
#include <string>

#include "base/hash.h"

namespace treadle::runtime::cuda {

std::optional<std::string> load_cubin(Digest key);
void store_cubin(Digest key, const std::string& cubin);

}  // namespace treadle::runtime::cuda
