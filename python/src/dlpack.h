// Import and export of arrays through the DLPack protocol.
#pragma once

#include "binding.h"
#include "treadle/creation.h"

namespace treadle::python {

using IntPair = std::pair<int, int>;  // a (major, minor) version, or a (device_type, device_id)

Array from_dlpack(nb::handle object, const CreationOptions& options);
// Zero-copy import. Returns nullopt unless `object` is on one of Treadle's CUDA devices.
std::optional<Array> borrow_dlpack(nb::handle object);
// Call once. Imported tensors that are dropped after Python's atexit handlers are never released.
void register_dlpack_exit_handler();

IntPair get_dlpack_device(const Variable& self);
nb::object to_dlpack(const Variable& self, std::optional<std::intptr_t> stream,
                     std::optional<IntPair> max_version, std::optional<IntPair> requested_device,
                     std::optional<bool> must_copy);

}  // namespace treadle::python
