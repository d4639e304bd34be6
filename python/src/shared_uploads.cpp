#include "shared_uploads.h"

#include <map>
#include <tuple>

#include "casters.h"
#include "guards.h"
#include "host.h"

namespace treadle::python {
namespace {

constexpr size_t min_shared_bytes = 1 << 16;

}  // namespace

Array SharedUploads::upload(const nb::object& array, const CreationOptions& options,
                            Upload upload_array) {
  if (current_ == nullptr || !array.type().is(get_numpy().ndarray) ||
      nb::cast<size_t>(array.attr("nbytes")) < min_shared_bytes ||
      nb::cast<bool>(array.attr("dtype").attr("hasobject")))
    return upload_array(array, options);
  // The hash of the contents, the source dtype, the target dtype and the device ID.
  using Key = std::tuple<size_t, std::string, std::optional<DType>, std::string>;
  static std::map<Key, std::weak_ptr<const Array>> uploads;
  const Key key{hash_buffer(array), nb::repr(array.attr("dtype")).c_str(), options.dtype,
                options.device ? options.device->id() : ""};
  std::erase_if(uploads, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const Array> result = uploads[key].lock();
  if (!result) {
    result = std::make_shared<const Array>(upload_array(array, options));  // releases the GIL
    uploads[key] = result;
  }
  current_->arrays_.insert(result);
  return *result;
}

}  // namespace treadle::python
