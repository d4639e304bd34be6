// Custom kernels, written in the library's kernel language. They are cached, profiled, replayed and
// exported like built-in kernels.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "treadle/array.h"
#include "treadle/lang/control.h"
#include "treadle/lang/math.h"
#include "treadle/lang/memory.h"

namespace treadle {

namespace kernels {
struct InputExpr;
struct OutputExpr;
}  // namespace kernels

// An array argument of a kernel, indexed in row-major order. Elements of the 64-bit dtypes are
// I64, U64 and F64. Other floats are F32, other integers I32 or U32, and bool elements Bool.
class KernelArray {
 public:
  // Branching on these in C++ compiles a separate pipeline for each branch taken.
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  // These are launch parameters, so all sizes share one pipeline.
  lang::U32 size() const { return lang::add_size_argument(shape_.product()); }
  lang::U32 size(std::int64_t axis) const;

 protected:
  KernelArray(const Shape& shape, DType dtype) : shape_(shape), dtype_(dtype) {}

 private:
  Shape shape_;
  DType dtype_;
};

class KernelInput : public KernelArray {
 public:
  explicit KernelInput(const kernels::InputExpr& input);

  // Returns zero if `index` is out of bounds.
  lang::Value operator[](lang::U32 index) const { return load_(index); }

 private:
  std::function<lang::Value(lang::U32)> load_;
};

// Out-of-bounds writes are discarded.
class KernelOutput : public KernelArray {
 public:
  explicit KernelOutput(const kernels::OutputExpr& output);

  void store(lang::U32 index, lang::Value value) const;
  // Atomic addition. The output must be float32, and the kernel must not also `store` to it.
  void add(lang::U32 index, lang::F32 value) const;

 private:
  void write_if_in_bounds(lang::U32 index, const lang::Body& write) const;

  const kernels::OutputExpr* output_;
  lang::U32 element_count_;
};

struct OutputType {
  Shape shape;
  DType dtype = float32;
};

struct LaunchOptions {
  std::int64_t workgroups;
  int threads = 256;
  // Skips the launch that zero-fills the outputs. Set it only if every element is written.
  bool writes_everything = false;
};

// A handle that is cheap to copy. Reuse it between calls: caches are keyed by its identity.
class CustomKernel {
 public:
  using Inputs = std::vector<KernelInput>;
  using Outputs = std::vector<KernelOutput>;
  // Runs on the host and records the code of one thread. It must be deterministic: the same shapes
  // and dtypes must produce the same code.
  using Body = std::function<void(const Inputs&, const Outputs&)>;

  CustomKernel(std::string name, Body body);

  // Errors in the body are thrown here. Differentiating the results is an error unless
  // `with_gradient` supplies a gradient function.
  Arrays operator()(const Arrays& inputs, const std::vector<OutputType>& outputs,
                    const LaunchOptions& options) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace treadle
