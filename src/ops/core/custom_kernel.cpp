// `CustomKernel`: wraps a user-written kernel as a graph primitive.
#include <atomic>
#include <mutex>

#include "autograd/tape.h"
#include "ir/uniformity.h"
#include "kernels/core/fused_op.h"
#include "kernels/core/map.h"
#include "runtime/context.h"
#include "treadle/kernel.h"

namespace treadle {

using namespace lang;
using kernels::LoweringContext;

namespace {

kernels::Indexing make_flat_indexing(const Shape& shape) {
  return {{make_axis_range(0, shape.size())}};
}

class CustomPrimitive final : public kernels::Primitive {
 public:
  CustomPrimitive(Digest cache_key, std::string name, CustomKernel::Body body,
                  const LaunchOptions& options)
      : Primitive({.reuses_inputs = true, .supports_epilogue = false, .name = "kernel"}, cache_key),
        name_(std::move(name)),
        body_(std::move(body)),
        options_(options) {}

  void lower(LoweringContext& lowering) const override {
    for (const kernels::OutputExpr& output_expr : lowering.outputs) {
      if (output_expr.stores.empty() || options_.writes_everything) continue;
      kernels::emit_zero_fill(
          lowering, output_expr.stores[0].slot,
          ceil_div(get_byte_count(output_expr.result_dtype, output_expr.shape.product()), 16));
    }
    if (options_.workgroups == 0) return;
    lowering.emit_launch(name_, options_.threads, options_.workgroups, [&] {
      Builder::get_current().enable_safety_checks();
      body_({lowering.inputs.begin(), lowering.inputs.end()},
            {lowering.outputs.begin(), lowering.outputs.end()});
    });
  }

 private:
  std::string name_;
  CustomKernel::Body body_;
  LaunchOptions options_;
};

// Lowers the kernel once without fusion, so that its errors are thrown by the call instead of by a
// later evaluation.
void validate_kernel(const kernels::PrimitivePtr& primitive, const Arrays& inputs,
                     const std::vector<graph::ResultType>& result_types,
                     runtime::Context& context) {
  kernels::FusedOp fused_op{primitive};
  int slot = 0;
  for (const Array& x : inputs)
    fused_op.inputs.push_back(kernels::InputExpr::make(slot++, x.dtype(), x.shape()));
  for (const auto& [dtype, shape] : result_types)
    fused_op.outputs.push_back(kernels::OutputExpr::make(slot++, dtype, shape));

  const Capabilities& capabilities = context.get_capabilities();
  const kernels::LoweredOp lowered = fused_op.lower({context.get_target()});
  for (const runtime::KernelLaunch& launch : lowered.launches) {
    const lang::Kernel& kernel = launch.kernel;
    check_uniformity(kernel);
    const int bytes = kernel.get_shared_bytes();
    if (bytes > capabilities.workgroup_memory)
      throw_error("kernel {}: uses {} bytes of workgroup memory, but the device limit is {}",
                  kernel.name, bytes, capabilities.workgroup_memory);
    if (slot > capabilities.max_buffers)
      throw_error("kernel {}: has {} inputs and outputs, but the device's max_buffers is {}",
                  kernel.name, slot, capabilities.max_buffers);
  }
}

}  // namespace

U32 KernelArray::size(int64_t axis) const {
  return lang::add_size_argument(shape_[normalize_axis("kernel", axis, shape_.size())]);
}

KernelInput::KernelInput(const kernels::InputExpr& input_expr)
    : KernelArray(input_expr.shape, input_expr.get_dtype()) {
  const Value zero = make_constant(input_expr.get_value_type(), 0);
  if (shape().product() == 0) {
    load_ = [zero](U32) { return zero; };
    return;
  }
  load_ = [zero, read = kernels::Reader(input_expr, make_flat_indexing(shape())),
           last_index = lang::add_size_argument(shape().product() - 1)](U32 index) {
    return select(index <= last_index, read({min(index, last_index)})[0], zero);
  };
}

KernelOutput::KernelOutput(const kernels::OutputExpr& output_expr)
    : KernelArray(output_expr.shape, output_expr.result_dtype),
      output_(&output_expr),
      element_count_(size()) {}

void KernelOutput::write_if_in_bounds(U32 index, const lang::Body& write) const {
  if (!output_->stores.empty())
    when(index < element_count_, write);  // an unused output has no stores
}

void KernelOutput::store(U32 index, Value value) const {
  value = coerce_to_type(value, kernels::get_compute_type(dtype()));
  write_if_in_bounds(index, [&] {
    kernels::store_elements(output_->stores[0].slot, dtype(), index,
                            {kernels::round_to_dtype(value, dtype())});
  });
}

void KernelOutput::add(U32 index, F32 value) const {
  if (dtype() != float32)
    throw_error<TypeError>("kernel: add requires a float32 output, got {}", dtype());
  write_if_in_bounds(index, [&] {
    Pointer::make_output(output_->stores[0].slot, Type::U32).atomic_add(index, value);
  });
}

struct CustomKernel::State {
  std::string name;
  Body body;
  std::uint64_t id;
  std::mutex mutex{};
  LruCache<kernels::PrimitivePtr> validated_primitives{256};
};

CustomKernel::CustomKernel(std::string name, Body body) {
  static std::atomic<std::uint64_t> id_counter = 0;
  state_.reset(new State{std::move(name), std::move(body), ++id_counter});
}

Arrays CustomKernel::operator()(const Arrays& inputs, const std::vector<OutputType>& outputs,
                                const LaunchOptions& options) const {
  const std::string& name = state_->name;
  runtime::Context& context = (inputs.empty() ? default_device() : inputs[0].device()).context();
  if (outputs.empty()) throw_error("kernel {}: outputs must not be empty", name);
  if (options.threads < 1 || options.threads > context.get_capabilities().max_workgroup_size) {
    throw_error("kernel {}: options.threads must be in [1, {}], got {}", name,
                context.get_capabilities().max_workgroup_size, options.threads);
  }
  if (options.workgroups < 0 || options.workgroups > max_workgroups)
    throw_error("kernel {}: options.workgroups must be in [0, {}], got {}", name, max_workgroups,
                options.workgroups);

  Hasher hasher;
  hasher.add(state_->id, options.workgroups, options.threads, options.writes_everything, &context);
  graph::Operands operands;
  for (const Array& x : inputs)
    hasher.add(x.dtype(), operands.emplace_back(ops::get_operand(x)).layout.shape);
  std::vector<graph::ResultType> result_types;
  for (const auto& [shape, dtype] : outputs) {
    check_shape(name, shape);
    hasher.add(dtype, shape);
    result_types.push_back({dtype, shape});
  }

  const Digest key = hasher.finish();
  std::unique_lock lock(state_->mutex);
  const kernels::PrimitivePtr primitive = state_->validated_primitives.find_or_create(key, [&] {
    kernels::PrimitivePtr new_primitive =
        std::make_shared<CustomPrimitive>(key, name, state_->body, options);
    validate_kernel(new_primitive, inputs, result_types, context);
    return new_primitive;
  });
  lock.unlock();

  Arrays arrays;
  for (graph::Operand& result :
       graph::make_call(name, primitive, std::move(operands), result_types)) {
    arrays.push_back(ops::record_gradient(ops::wrap_operand(std::move(result)), inputs,
                                          [name](const Array&, const Array&) -> Arrays {
                                            throw_error(
                                                "kernel {}: has no gradient; define one with "
                                                "with_gradient, or use stop_gradient",
                                                name);
                                          }));
  }
  return arrays;
}

}  // namespace treadle
