#include "dlpack.h"

#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include <mutex>

#include "casters.h"
#include "host.h"
#include "treadle/cuda.h"
#include "treadle/manipulation.h"

namespace treadle::python {
namespace {

using Kind = HostType::Kind;
using Tensor = nb::ndarray<nb::ro>;
using DTypeCode = std::pair<Kind, std::uint8_t>;

constexpr IntPair dl_cpu_device{kDLCPU, 0};
// Every struct and dtype used here exists in 1.0, whatever the header's minor version.
constexpr IntPair dlpack_version{DLPACK_MAJOR_VERSION, 0};

constexpr std::array<DTypeCode, 5> dtype_codes{{{Kind::boolean, kDLBool},
                                                {Kind::signed_integer, kDLInt},
                                                {Kind::unsigned_integer, kDLUInt},
                                                {Kind::ieee_float, kDLFloat},
                                                {Kind::bfloat, kDLBfloat}}};

IntPair get_dl_device(Device device) {
  const std::string& id = device.id();
  return id.starts_with("cuda:") ? IntPair{kDLCUDA, std::stoi(id.substr(id.find(':') + 1))}
                                 : dl_cpu_device;
}

IntPair get_dl_device(nb::handle object) {
  const nb::object pair = object.attr("__dlpack_device__")();
  return {nb::cast<int>(nb::int_(pair[0])), nb::cast<int>(nb::int_(pair[1]))};
}

std::optional<Device> find_cuda_device(IntPair dl_device) {
  if (dl_device.first != kDLCUDA) return std::nullopt;
  const GilRelease released;
  if (get_dl_device(default_device()) == dl_device)
    return default_device();  // avoids enumerating devices
  for (const Device device : devices()) {
    if (get_dl_device(device) == dl_device) return device;
  }
  return std::nullopt;
}

// Imported tensors that await release, which needs the GIL. The library drops a tensor while it
// holds its own locks, on which the thread with the GIL may be blocked. To avoid that deadlock, the
// tensor is queued here and released by a Python pending call.
class DeferredReleaseQueue {
 public:
  static DeferredReleaseQueue& get_instance() {
    static auto* const instance = new DeferredReleaseQueue;  // outlives every array
    return *instance;
  }

  void enqueue(Tensor* tensor) {
    const std::scoped_lock lock(mutex_);
    tensors_.emplace_back(tensor);
    if (is_release_scheduled_ || is_closed_) return;
    is_release_scheduled_ =
        Py_AddPendingCall([](void*) { return get_instance().release_tensors(), 0; }, nullptr) == 0;
  }

  void release_tensors() {
    std::vector<std::unique_ptr<Tensor>> tensors;  // destroyed after `mutex_` is unlocked
    const std::scoped_lock lock(mutex_);
    tensors.swap(tensors_);
    is_release_scheduled_ = false;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Tensor>> tensors_;
  bool is_release_scheduled_ = false, is_closed_ = false;
};

Tensor consume_capsule(nb::handle capsule, nb::handle producer) {
  Tensor tensor;
  if (!nb::try_cast(capsule, tensor, false))
    throw nb::buffer_error(
        ("from_dlpack: cannot read the DLPack capsule of " + get_type_name(producer)).c_str());
  return tensor;
}

// Calls `object.__dlpack__` by the DLPack 1.0 protocol. Returns nullopt for an older producer,
// which accepts no keyword except `stream`.
std::optional<Tensor> request_versioned_tensor(nb::handle object, const auto&... keywords) {
  nb::object capsule;
  try {
    capsule = object.attr("__dlpack__")(nb::arg_v(keywords)..., "max_version"_a = dlpack_version);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return std::nullopt;
  }
  return consume_capsule(capsule, object);
}

// Requests the tensor on its own device, by either protocol. `stream` is at most that one keyword.
Tensor request_tensor(nb::handle object, const auto&... stream) {
  if (std::optional<Tensor> tensor = request_versioned_tensor(object, stream...))
    return *std::move(tensor);
  return consume_capsule(object.attr("__dlpack__")(nb::arg_v(stream)...), object);
}

HostView get_tensor_view(const Tensor& tensor) {
  const auto* const code_entry =
      std::ranges::find(dtype_codes, tensor.dtype().code, &DTypeCode::second);
  if (code_entry == dtype_codes.end() || tensor.dtype().lanes != 1 || tensor.dtype().bits % 8 != 0)
    throw TypeError("from_dlpack: expected a boolean, integer or real floating-point dtype");
  Dims strides(tensor.stride_ptr(), tensor.stride_ptr() + tensor.ndim());
  // Multiplies as unsigned, which also undoes CuPy's unsigned division of a negative stride.
  for (std::int64_t& stride : strides)
    stride = static_cast<std::int64_t>(static_cast<size_t>(stride) * tensor.itemsize());
  return {tensor.data(),
          {code_entry->first, tensor.itemsize()},
          Shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()),
          strides};
}

// Passes Treadle's stream to `__dlpack__`, so the producer makes that stream wait for the tensor.
Array import_cuda_tensor(nb::handle object, Device device, const auto& import_view) {
  const CudaStream stream = [&] {
    const GilRelease released;
    return cuda_stream(device);
  }();
  std::shared_ptr<Tensor> tensor(new Tensor(request_tensor(object, "stream"_a = stream)),
                                 [](Tensor* released_tensor) {
                                   DeferredReleaseQueue::get_instance().enqueue(released_tensor);
                                 });
  if (IntPair(tensor->device_type(), tensor->device_id()) != get_dl_device(device))
    throw nb::buffer_error("from_dlpack: the tensor's device differs from __dlpack_device__()");
  const auto [data, type, shape, strides] = get_tensor_view(*tensor);
  Array x;
  {
    const GilRelease released;
    x = import_view(
        CudaView{const_cast<void*>(data), type, shape, strides, device, std::move(tensor)});
  }
  // Python runs pending calls only on the main thread.
  DeferredReleaseQueue::get_instance().release_tensors();
  return x;
}

// The deleter does not need the GIL, so any thread may call it, even after interpreter
// finalization.
template <class Managed>
nb::object make_capsule(CudaView view, IntPair dl_device, const Managed& header) {
  constexpr bool is_versioned = std::same_as<Managed, DLManagedTensorVersioned>;
  static constexpr const char* capsule_name = is_versioned ? "dltensor_versioned" : "dltensor";
  struct ExportContext {
    Managed managed;
    CudaView view;
  };
  auto export_context = std::make_unique<ExportContext>(ExportContext{header, std::move(view)});
  auto& [data, type, shape, strides, device, owner] = export_context->view;
  if (strides) {
    for (std::int64_t& stride : *strides) stride /= static_cast<std::int64_t>(type.bytes);
  } else {
    strides = Dims::filled(shape.size(), 1);
    for (int axis = shape.size() - 1; axis > 0; --axis)
      (*strides)[axis - 1] = (*strides)[axis] * std::max<std::int64_t>(shape[axis], 1);
  }
  const std::uint8_t code = std::ranges::find(dtype_codes, type.kind, &DTypeCode::first)->second;
  Managed& managed = export_context->managed;
  managed.dl_tensor = {.data = data,
                       .device = {static_cast<DLDeviceType>(dl_device.first), dl_device.second},
                       .ndim = shape.size(),
                       .dtype = {code, static_cast<std::uint8_t>(8 * type.bytes), 1},
                       .shape = shape.begin(),
                       .strides = strides->begin(),
                       .byte_offset = 0};
  managed.deleter = [](Managed* self) { delete static_cast<ExportContext*>(self->manager_ctx); };
  // A consumer renames the capsule when it takes ownership of the tensor.
  PyObject* const result = PyCapsule_New(&managed, capsule_name, [](PyObject* self) {
    if (PyCapsule_IsValid(self, capsule_name) == 0) return;
    auto* const unconsumed = static_cast<Managed*>(PyCapsule_GetPointer(self, capsule_name));
    unconsumed->deleter(unconsumed);
  });
  if (result == nullptr) throw nb::python_error();
  managed.manager_ctx = export_context.release();
  return nb::steal(result);
}

CudaView copy_to_host(const Array& x) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(x.nbytes());
  x.copy_to(*bytes);
  return {bytes->data(), HostType::of(x.dtype()), x.shape(), std::nullopt, x.device(), bytes};
}

}  // namespace

Array from_dlpack(nb::handle object, const CreationOptions& options) {
  if (is_array(object) || nb::isinstance(object, get_numpy().ndarray))
    return from_python(object, options);
  if (!nb::hasattr(object, "__dlpack__"))
    throw TypeError("from_dlpack: " + get_type_name(object) + " has no __dlpack__ method");
  const IntPair dl_device = get_dl_device(object);
  std::optional<Tensor> host_copy;
  if (dl_device.first != kDLCPU) {
    const Device target = options.device ? *options.device : default_device();
    const bool is_cuda_target = get_dl_device(target) != dl_cpu_device;
    // For another backend the producer makes the host copy, unless it is too old to offer one.
    if (!is_cuda_target)
      host_copy = request_versioned_tensor(object, "dl_device"_a = dl_cpu_device);
    if (const std::optional<Device> device =
            host_copy ? std::nullopt : find_cuda_device(dl_device)) {
      const CreationOptions import_options{options.dtype, is_cuda_target ? options.device : target};
      return import_cuda_tensor(object, *device, [&](const CudaView& view) {
        return asarray(view, std::nullopt, import_options);
      });
    }
    if (is_cuda_target) host_copy = request_versioned_tensor(object, "dl_device"_a = dl_cpu_device);
  }
  const Tensor tensor = host_copy ? *host_copy : request_tensor(object);
  if (tensor.device_type() != kDLCPU && tensor.device_type() != kDLCUDAHost &&
      tensor.device_type() != kDLCUDAManaged) {
    throw nb::buffer_error(("from_dlpack: cannot read " + get_type_name(object) +
                            " from the host: its DLPack device type is " +
                            std::to_string(tensor.device_type()))
                               .c_str());
  }
  const HostView view = get_tensor_view(tensor);
  const GilRelease released;
  return asarray(view, options);
}

std::optional<Array> borrow_dlpack(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack__")) return std::nullopt;
  const std::optional<Device> device = find_cuda_device(get_dl_device(object));
  if (!device) return std::nullopt;
  return import_cuda_tensor(object, *device,
                            [](const CudaView& view) { return borrow(view, std::nullopt); });
}

void register_dlpack_exit_handler() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    DeferredReleaseQueue::get_instance().close();
    DeferredReleaseQueue::get_instance().release_tensors();
  }));
}

IntPair get_dlpack_device(const Variable& self) {
  const IntPair dl_device = get_dl_device(self.get().device());
  if (dl_device == dl_cpu_device) return dl_cpu_device;
  const nb::object caller_supports_cuda =
      nb::module_::import_("treadle._exchange").attr("caller_supports_cuda");
  return nb::cast<bool>(caller_supports_cuda()) ? dl_device : dl_cpu_device;
}

nb::object to_dlpack(const Variable& self, std::optional<std::intptr_t> stream,
                     std::optional<IntPair> max_version, std::optional<IntPair> requested_device,
                     std::optional<bool> must_copy) {
  constexpr std::intptr_t no_sync_stream = -1;
  constexpr std::intptr_t default_stream = 1;
  const Array x = self.get();
  const bool is_zero_copy = must_copy == false;
  const IntPair array_device = get_dl_device(x.device());
  // By default the export is on the device that `__dlpack_device__` reports to this caller.
  const IntPair dl_device = requested_device         ? *requested_device
                            : stream || is_zero_copy ? array_device
                                                     : get_dlpack_device(self);
  if (dl_device != array_device && dl_device != dl_cpu_device) {
    throw nb::buffer_error(("__dlpack__: cannot export an array on " + x.device().id() +
                            " to dl_device (" + std::to_string(dl_device.first) + ", " +
                            std::to_string(dl_device.second) + ")")
                               .c_str());
  }
  if (dl_device == dl_cpu_device && is_zero_copy)
    throw nb::buffer_error("__dlpack__: copy=False, but exporting to the host needs a copy");
  if (stream && *stream < no_sync_stream)
    throw ValueError("__dlpack__: stream must be >= -1, got " + std::to_string(*stream));

  CudaView view = [&] {
    const GilRelease released;
    if (dl_device == dl_cpu_device) return copy_to_host(x);
    std::optional<CudaStream> consumer_stream;
    if (stream != no_sync_stream) consumer_stream = stream.value_or(default_stream);
    try {
      return lend(is_zero_copy ? x : copy(x), consumer_stream);
    } catch (const ValueError& error) {
      if (!is_zero_copy) throw;
      throw nb::buffer_error(error.what());
    }
  }();
  if (!max_version || *max_version < dlpack_version)
    return make_capsule(std::move(view), dl_device, DLManagedTensor{});
  DLManagedTensorVersioned header{};
  header.version = {dlpack_version.first, dlpack_version.second};
  header.flags = is_zero_copy ? 0 : DLPACK_FLAG_BITMASK_IS_COPIED;
  return make_capsule(std::move(view), dl_device, header);
}

}  // namespace treadle::python
