#include "ops/core/array_state.h"

#include <algorithm>
#include <cmath>

#include "base/half.h"
#include "compiler/evaluate.h"
#include "ops/core/array_capture.h"

namespace treadle {
namespace ops {
namespace {

DType get_default_dtype(Scalar scalar) {
  constexpr std::array dtypes{bool_, int64, float32, uint64};
  return dtypes.at(scalar.value.index());
}

// Returns the bits of `value` in the compute type of `dtype`.
uint64_t encode_scalar(Scalar value, DType dtype) {
  if (dtype == bool_) return value.as<bool>() ? 1 : 0;
  if (dtype == float64) return std::bit_cast<uint64_t>(value.as<double>());
  if (dtype == float32) return std::bit_cast<uint32_t>(value.as<float>());
  if (is_floating(dtype))
    return std::bit_cast<uint32_t>(
        static_cast<float>(round_scalar_to_dtype(value.as<double>(), dtype)));
  if (!is_in_range(value, dtype)) throw_range_error(value, dtype);
  const uint64_t bits =
      value.as<double>() < 0 ? static_cast<uint64_t>(value.as<int64_t>()) : value.as<uint64_t>();
  return itemsize(dtype) == 8 ? bits : bits & UINT32_MAX;
}

std::uint32_t get_capture_count(const std::shared_ptr<const Array::State>& state) {
  return state ? state->capture_record.capture_count.load(std::memory_order_relaxed) : 0;
}

}  // namespace

bool is_in_range(Scalar value, DType dtype) {
  const IntegerInfo range = iinfo(dtype);
  return std::visit(
      [&]<class T>(T number) {
        if constexpr (std::floating_point<T>) {
          // `range.max + 1` is a power of two, so it is exact as a double.
          const uint64_t half_limit = range.max - range.max / 2;
          return std::trunc(number) >= static_cast<double>(range.min) &&
                 number < 2 * static_cast<double>(half_limit);
        } else {
          return std::cmp_greater_equal(+number, range.min) &&
                 std::cmp_less_equal(+number, range.max);
        }
      },
      value.value);
}

bool is_less(Scalar a, Scalar b) {
  const bool is_a_negative = a.as<double>() < 0;
  return is_a_negative != (b.as<double>() < 0) ? is_a_negative
                                               : a.as<uint64_t>() < b.as<uint64_t>();
}

std::string format_scalar(Scalar value) {
  return std::visit([](auto number) { return fmt::to_string(number); }, value.value);
}

void throw_range_error(Scalar value, DType dtype) {
  throw_error("{} does not fit in {}", format_scalar(value), dtype);
}

const graph::Operand& get_operand(const Array& x) {
  if (ArrayCapture* capture = graph::get_trace_state().array_capture) capture->record_read(x);
  return x.state().operand;
}

Array wrap_operand(graph::Operand operand) {
  return Array(std::make_shared<const Array::State>(Array::State{std::move(operand)}));
}

Array make_constant(Scalar value, DType dtype, const Shape& shape, runtime::Context* context) {
  return wrap_operand(graph::make_constant(dtype, encode_scalar(value, dtype), shape, context));
}

Arrays call_primitive(std::string_view op, kernels::PrimitivePtr primitive, const Arrays& inputs,
                      const std::vector<graph::ResultType>& result_types) {
  Arrays arrays;
  if (std::ranges::any_of(inputs, [](const Array& input) { return input.size() == 0; })) {
    for (const auto& [dtype, shape] : result_types) {
      check_shape(op, shape);
      arrays.push_back(make_constant(0, dtype, shape, get_context(inputs.front())));
    }
    return arrays;
  }
  graph::Operands operands;
  for (const Array& input : inputs) operands.push_back(get_operand(input));
  for (graph::Operand& result :
       graph::make_call(op, std::move(primitive), std::move(operands), result_types))
    arrays.push_back(wrap_operand(std::move(result)));
  return arrays;
}

void require_floating(std::string_view op, const Array& x) {
  if (!is_floating(x.dtype()))
    throw_error<TypeError>("{}: expected a floating-point dtype, got {}", op, x.dtype());
}

void require_same_shape(std::string_view op, const Array& a, const Array& b) {
  if (a.shape() != b.shape())
    throw_error("{}: shapes must be equal, got {} and {}", op, a.shape(), b.shape());
}

}  // namespace ops

Array::Array(std::shared_ptr<const State> state) : state_(std::move(state)) {
  if (ops::ArrayCapture* capture = graph::get_trace_state().array_capture)
    capture->record_creation(state_);
}

Array::Array(const Array& other) noexcept
    : state_(other.state_), capture_count_(ops::get_capture_count(state_)) {}

Array::Array(Array&& other) noexcept
    : state_(other.release_state()), capture_count_(ops::get_capture_count(state_)) {}

Array& Array::operator=(const Array& other) & noexcept {
  if (this != &other) *this = Array(other);
  return *this;
}

Array& Array::operator=(Array&& other) & noexcept {
  if (state_ == other.state_) return *this;
  const std::shared_ptr<const State> previous = release_state();  // `other` may belong to it
  state_ = other.release_state();
  capture_count_ = ops::get_capture_count(state_);
  return *this;
}

Array::~Array() { release_state(); }

std::shared_ptr<const Array::State> Array::release_state() noexcept {
  if (ops::get_capture_count(state_) > capture_count_) ++state_->capture_record.release_count;
  return std::move(state_);
}

Array::Array(Scalar scalar) {
  const DType dtype = ops::get_default_dtype(scalar);
  const uint64_t bits = dtype == int64 ? scalar.as<uint64_t>() : ops::encode_scalar(scalar, dtype);
  *this = Array(
      std::make_shared<const State>(State{graph::make_constant(dtype, bits, {}, nullptr), scalar}));
}

const Shape& Array::shape() const { return state_->operand.layout.shape; }
int64_t Array::shape(int64_t axis) const { return shape()[normalize_axis("shape", axis, ndim())]; }
DType Array::dtype() const { return state_->operand.node->dtype; }

Device Array::device() const { return Device(get_context(*state_->operand.node)); }

void eval(std::span<const Array> arrays) {
  if (graph::TracingScope::is_active()) return;
  std::vector<graph::NodePtr> nodes;
  nodes.reserve(arrays.size());
  for (const Array& array : arrays) nodes.push_back(array.state().operand.node);
  graph::evaluate(std::move(nodes));
}

}  // namespace treadle
