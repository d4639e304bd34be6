// Devices, evaluation, counters and the profiler.
#include "treadle/runtime.h"

#include <nanobind/stl/filesystem.h>

#include "casters.h"
#include "tree.h"

namespace treadle::python {
namespace {

void bind_devices(nb::module_& module) {
  nb::class_<Device> device(module, "Device", "A GPU, initialized on first use.");
  const auto def_capability = [&]<class T>(const char* name, T Capabilities::* field,
                                           const char* doc) {
    device.def_prop_ro(name, [field](Device self) { return self.capabilities().*field; }, doc);
  };
  device.def_prop_ro("id", &Device::id,
                     "Such as 'cuda:0' or 'webgpu:0', in the format of TREADLE_DEVICE.");
  def_capability("name", &Capabilities::name, "The GPU's model name.");
  def_capability("api", &Capabilities::api, "Such as 'CUDA', 'Vulkan' or 'Metal'.");
  def_capability("driver", &Capabilities::driver, "The description that the driver reports.");
  def_capability("is_software", &Capabilities::is_software, "Whether it runs on the CPU.");
  def_capability("max_array_bytes", &Capabilities::max_array_bytes,
                 "The maximum size of a materialized array, in bytes.");
  def_capability("max_binding_bytes", &Capabilities::max_binding_bytes,
                 "The maximum size of one buffer binding, in bytes.");
  def_capability("max_buffers", &Capabilities::max_buffers, "Storage buffers per kernel.");
  def_capability("max_workgroup_size", &Capabilities::max_workgroup_size, "Threads per workgroup.");
  def_capability("workgroup_memory", &Capabilities::workgroup_memory,
                 "Bytes of shared memory per workgroup.");
  def_capability("subgroup_size", &Capabilities::subgroup_size,
                 "The minimum subgroup size; 1 without subgroups.");
  def_capability("has_float64", &Capabilities::has_float64,
                 "Whether arrays can have the dtype float64.");
  def_capability("has_float16", &Capabilities::has_float16,
                 "Whether float16 is native. Otherwise it is packed in pairs.");
  def_capability("has_timestamps", &Capabilities::has_timestamps,
                 "Whether GPU timestamps are available to time kernels.");
  def_capability("cuda_architecture", &Capabilities::cuda_architecture,
                 "90 for sm_90; 0 on WebGPU.");
  device
      .def(
          "__eq__",
          [](Device self, nb::handle other) {
            return nb::isinstance<Device>(other) && self == nb::cast<Device>(other);
          },
          "other"_a.none())
      .def("__hash__", [](Device self) { return std::hash<std::string>()(self.id()); })
      .def("__repr__", [](Device self) {
        return "<Device " + self.id() + ": " + self.capabilities().name + ">";
      });

  module.def("devices", devices, WithoutGil(), "All available devices, the fastest type first.");
  module.def("missing_back_ends", missing_back_ends, WithoutGil(),
             "For each back end that has no available device, a message with the reason.");
  module.def("default_device", default_device, WithoutGil(),
             "The device selected by TREADLE_DEVICE, otherwise the first that initializes.");
}

using Record = nb::typed<nb::dict, std::string, nb::any>;

template <class... Items>
Record make_record(const Items&... items) {
  return nb::borrow<Record>(nb::handle(&PyDict_Type)(Items(items)...));
}

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile", "GPU times, recorded until `stop` or the end of `with`.")
      .def(
          "__enter__", [](Profile& self) { return &self; }, nb::rv_policy::none)
      .def("__exit__",
           [](Profile& self, const nb::args&) {
             const GilRelease released;
             self.stop();
           })
      .def("stop", &Profile::stop, WithoutGil(), "Ends the recording, as the other methods do.")
      .def(
          "kernels",
          [](Profile& self) {
            const std::vector<KernelTime> kernels = [&] {
              const GilRelease released;
              return self.kernels();
            }();
            std::vector<Record> rows;
            for (const KernelTime& kernel : kernels) {
              rows.push_back(make_record("name"_a = kernel.name, "launches"_a = kernel.launches,
                                         "seconds"_a = kernel.seconds, "bytes"_a = kernel.bytes,
                                         "flops"_a = kernel.flops,
                                         "share_of_ceiling"_a = kernel.share_of_ceiling));
            }
            return rows;
          },
          "One dict per kernel with totals over its launches, in descending order of time.")
      .def("table", &Profile::table, WithoutGil(), "The result of `kernels` as a text table.")
      .def("__str__", &Profile::table, WithoutGil())
      .def("save_trace", &Profile::save_trace, "path"_a, WithoutGil(),
           "Writes a trace for Perfetto.");
  module.def(
      "profile", [](std::optional<Device> device) { return device ? Profile(*device) : Profile(); },
      "device"_a = nb::none(), WithoutGil(),
      "Records the GPU time of each launch: `with profile() as p: ...`, then `print(p)`.");
}

void evaluate_trees(const nb::args& trees) {
  Arrays arrays;
  for_each_leaf(trees, [&](nb::handle leaf) {
    if (is_array(leaf)) arrays.push_back(nb::cast<const Variable&>(leaf).get());
  });
  const GilRelease released;
  eval(arrays);
}

}  // namespace

void bind_runtime(nb::module_ module) {
  bind_devices(module);
  bind_profile(module);
  module.def("eval", evaluate_trees, nb::sig("def eval(*arrays: object) -> None"),
             "Evaluates the arrays asynchronously. They may be nested in lists, tuples and dicts.");
  module.def("synchronize", synchronize, WithoutGil(), "Waits for all enqueued work to complete.");
  module.def(
      "stats",
      [] {
        const Stats snapshot = stats();
        return make_record(
            "launches"_a = snapshot.launches, "compilations"_a = snapshot.compilations,
            "compile_seconds"_a = snapshot.compile_seconds, "cache_hits"_a = snapshot.cache_hits,
            "cache_hit_ratio"_a = snapshot.cache_hit_ratio, "tunings"_a = snapshot.tunings,
            "bytes_in_use"_a = snapshot.bytes_in_use, "bytes_cached"_a = snapshot.bytes_cached,
            "peak_bytes"_a = snapshot.peak_bytes);
      },
      "Counters of launches, compilations and memory, over all devices since the process began.");
  module.def("reset_peak_bytes", reset_peak_bytes,
             "Resets `peak_bytes` to the current memory usage.");
  module.def(
      "set_memory_limit",
      [](std::optional<int64_t> bytes, std::optional<Device> device) {
        return set_memory_limit(bytes, device ? *device : default_device());
      },
      "bytes"_a.none(), "device"_a = nb::none(), WithoutGil(),
      "Limits the bytes in use plus cached on a device, and returns the previous limit. "
      "None removes the limit.");
  module.def("clear_caches", clear_caches, WithoutGil(),
             "Releases cached pipelines, plans and device memory. Arrays and compiled functions "
             "stay valid.");
  module.def(
      "ceilings",
      [](std::optional<Device> device) {
        const Ceilings peak = [&] {
          const GilRelease released;
          return device ? ceilings(*device) : ceilings();
        }();
        return make_record("bytes_per_second"_a = peak.bytes_per_second,
                           "flops_per_second"_a = peak.flops_per_second,
                           "seconds_per_launch"_a = peak.seconds_per_launch);
      },
      "device"_a = nb::none(),
      "The measured peak memory bandwidth, peak FLOP/s and launch overhead.");
}

}  // namespace treadle::python
