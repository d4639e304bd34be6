// The interface of an operation that is not elementwise, as the graph and the compiler see it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/hash.h"

namespace treadle::kernels {

class LoweringContext;
class Primitive;
using PrimitivePtr = std::shared_ptr<const Primitive>;
enum class Reduction : std::uint8_t;

// The indices [start, start + count) of an axis of `axis_size` elements.
struct AxisRange {
  int64_t start, count, axis_size;
};

// The properties of a primitive that fusion and partitioning depend on.
struct PrimitiveTraits {
  bool reuses_inputs = false;     // loads each input element many times: fuse only cheap prologues
  bool supports_epilogue = true;  // stores each result element once, through its OutputExpr
  bool binds_all_inputs = true;   // one launch binds all inputs
  bool checks_indices = false;    // sets an error flag if an index is out of range
  int extra_buffer_count = 0;     // bindings in addition to the inputs and outputs

  // How the op may be partitioned, as einsum subscripts: "...ik,...kj->...ij". Axes with the same
  // label are split together, and axes labeled `_` are never split. The last subscript of a side
  // also applies to its remaining operands. Without "->", inputs and outputs use the same
  // subscripts. The label T marks the table axis that the indices of a gather or scatter address.
  std::string axis_labels{};
  std::string_view name{};        // for the error raised if the op cannot be partitioned
  Reduction partial_reduction{};  // over the labels absent from the outputs; a sum by default
  std::function<PrimitivePtr(AxisRange)>
      make_for_range{};                  // the primitive restricted to a range of axis T
  bool copies_input = false;             // copies input 0 to scratch, in its compute type
  std::vector<Layout> output_regions{};  // set if it only copies input i to region i
};

// A subscript for `PrimitiveTraits::axis_labels`: `label` on `axes`, and elsewhere the labels that
// "..." expands to.
std::string make_axis_labels(const Dims& axes, char label = '_');

// An operation that is not elementwise.
class Primitive {
 public:
  Primitive(const Primitive&) = delete;
  Primitive& operator=(const Primitive&) = delete;
  virtual ~Primitive() = default;

  virtual void lower(LoweringContext& context) const = 0;

  const PrimitiveTraits traits;
  const Digest key;  // equal for primitives that lower to the same launches

 protected:
  Primitive(PrimitiveTraits primitive_traits, Digest primitive_key)
      : traits(std::move(primitive_traits)), key(primitive_key) {}
};

// Makes a primitive that lowers by calling `function(context, settings...)`. `settings` are hashed,
// so they must be integers, enums, Dims, or structs of integers.
template <class... Settings>
PrimitivePtr make_primitive(PrimitiveTraits traits,
                            void (*function)(LoweringContext&, const Settings&...),
                            const std::type_identity_t<Settings>&... settings) {
  struct FunctionPrimitive final : Primitive {
    FunctionPrimitive(PrimitiveTraits primitive_traits, Digest primitive_key,
                      std::function<void(LoweringContext&)> bound_function)
        : Primitive(std::move(primitive_traits), primitive_key),
          lower_function(std::move(bound_function)) {}
    void lower(LoweringContext& context) const override { lower_function(context); }
    std::function<void(LoweringContext&)> lower_function;
  };
  return std::make_shared<FunctionPrimitive>(
      std::move(traits), Hasher().add(function, settings...).finish(),
      [=](LoweringContext& context) { function(context, settings...); });
}

}  // namespace treadle::kernels
