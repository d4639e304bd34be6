// Bindings of module state and layer initialization, on which `treadle.nn` builds its classes.
#include "casters.h"
#include "revision.h"
#include "treadle/nn/layers.h"
#include "treadle/nn/multihead_attention.h"

namespace treadle::python {
namespace {

using nn::Module;
using nn::Size2d;
using std::int64_t;
using OptionalArray = const std::optional<Array>&;

// Python resolves each dotted name to its own Module object.
std::vector<std::string> get_names(const nn::NamedModules& modules) {
  std::vector<std::string> names;
  names.reserve(modules.size());
  for (const auto& [name, module] : modules) names.push_back(name);
  return names;
}

void bind_state(nb::module_& module) {
  nb::class_<Module>(module, "State")
      .def(nb::init<>())
      .def("named_parameters", &Module::named_parameters)
      .def("named_buffers", &Module::named_buffers)
      .def("named_state", &Module::named_state)
      .def("list_child_names",
           [](const Module& self, bool remove_duplicate) {
             return get_names(self.named_children(remove_duplicate));
           })
      .def("list_module_names", [](const Module& self) { return get_names(self.named_modules()); })
      .def(
          "load_state_dict",
          [](const Module& self, const StateDict& values, bool strict) {
            const auto [missing, unexpected] = self.load_state_dict(values, strict);
            return std::pair(missing, unexpected);
          },
          WithoutGil())
      .def("training", &Module::training)
      .def("train", &Module::train)
      .def("set_training", &Module::set_training)
      .def("to_dtype", nb::overload_cast<DType>(&Module::to, nb::const_), WithoutGil())
      .def("to_device", nb::overload_cast<Device>(&Module::to, nb::const_), WithoutGil())
      .def("register_parameter", &Module::register_parameter)
      .def("register_buffer", &Module::register_buffer)
      .def("register_module", &Module::register_module<Module>)
      .def("unregister", &Module::unregister);

  nb::class_<Revision>(module, "Revision")
      .def(nb::init<>())
      .def("add_trace_guard", &Revision::add_trace_guard)
      .def("invalidate_traces", &Revision::invalidate_traces);

  // `module.buffer = value` must assign to the existing variable so that `compile` replays it, but
  // existing Python references must keep the old value. So the variable moves to a new Python
  // object, and the old object gets a new variable with the old value.
  module.def("rebind_buffer", [](Variable& buffer, const Array& value) {
    Variable cell = std::exchange(buffer, Variable(buffer.get()));
    cell.set(value);
    return cell;
  });
}

void bind_initial_states(nb::module_& module) {
  module.def("create_linear_state",
             [](int64_t input_size, int64_t output_size, bool bias) -> Module {
               return nn::Linear(input_size, output_size, {bias});
             });
  module.def("create_embedding_state", [](int64_t num_embeddings, int64_t size) -> Module {
    return nn::Embedding(num_embeddings, size);
  });
  module.def("create_conv1d_state",
             [](int64_t input_size, int64_t output_size, int64_t size, int64_t groups,
                bool bias) -> Module {
               return nn::Conv1d(input_size, output_size, size, {.groups = groups, .bias = bias});
             });
  module.def("create_conv2d_state",
             [](int64_t input_size, int64_t output_size, Size2d size, int64_t groups,
                bool bias) -> Module {
               return nn::Conv2d(input_size, output_size, size, {.groups = groups, .bias = bias});
             });
  module.def("create_conv_transpose2d_state",
             [](int64_t input_size, int64_t output_size, Size2d size, int64_t groups,
                bool bias) -> Module {
               return nn::ConvTranspose2d(input_size, output_size, size,
                                          {.groups = groups, .bias = bias});
             });
  module.def("create_batch_norm_state",
             [](int64_t features, bool affine, bool track_running_stats) -> Module {
               return nn::BatchNorm(features,
                                    {.affine = affine, .track_running_stats = track_running_stats});
             });
  module.def("create_layer_norm_state", [](const Shape& shape, bool affine, bool bias) -> Module {
    return nn::LayerNorm(shape, {.elementwise_affine = affine, .bias = bias});
  });
  module.def("create_rms_norm_state", [](const Shape& shape, bool affine) -> Module {
    return nn::RMSNorm(shape, {.elementwise_affine = affine});
  });
  module.def("create_group_norm_state",
             [](int64_t groups, int64_t channels, bool affine) -> Module {
               return nn::GroupNorm(groups, channels, {.affine = affine});
             });
  module.def("create_attention_state",
             [](int64_t features, int64_t num_heads, bool bias) -> Module {
               return nn::MultiheadAttention(features, num_heads, {.bias = bias});
             });
}

}  // namespace

void bind_modules(nb::module_ module) {
  bind_state(module);
  bind_initial_states(module);
  module.def("flatten", [](const Array& input, int64_t start_dim, int64_t end_dim) {
    return nn::Flatten{start_dim, end_dim}(input);
  });
  module.def("batch_norm_forward", [](const Module& state, const Array& input, double eps,
                                      double momentum, int spatial_rank) {
    return nn::BatchNorm::forward(state, input, {eps, momentum}, spatial_rank);
  });
  module.def(
      "attention_forward",
      [](const Module& state, int64_t num_heads, double dropout, bool batch_first,
         const Array& query, const Array& key, const Array& value, OptionalArray key_padding_mask,
         bool need_weights, OptionalArray attn_mask, bool average_attn_weights, bool is_causal) {
        const auto [output, weights] = nn::MultiheadAttention::forward(
            state, num_heads, {.dropout = dropout, .batch_first = batch_first}, query, key, value,
            {key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal});
        return std::pair(output, weights);
      });
}

}  // namespace treadle::python
