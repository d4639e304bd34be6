#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace treadle {

Digest compute_hash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace treadle
