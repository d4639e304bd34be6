// The autograd tape for reverse-mode differentiation. It is separate from the compute graph, so the
// graph can compose views and release the inputs of evaluated nodes.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>

#include "ops/core/array_state.h"
#include "treadle/gradient.h"

namespace treadle::ops {

// `count` indices of `axis`, from `start` in steps of `step`.
struct AxisSlice {
  int axis;
  int64_t start, count, step = 1;
};

class Tape;

// An autograd node: the inputs, result and backward function of one operation.
struct GradNode {
  std::weak_ptr<Tape> tape;
  Arrays inputs;
  Backward backward;
  graph::Operand result;
  // Replaces `backward` for a slice, so that the gradients of many slices accumulate in one pass.
  std::optional<AxisSlice> slice{};
};

// Owns the nodes recorded under one outermost `vjp`, on any thread. The destructor clears them, so
// an array that outlives the tape retains no history, and no chain is destroyed recursively.
class Tape : public std::enable_shared_from_this<Tape> {
 public:
  Tape() = default;
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  Array add_node(const Array& result, Arrays inputs, Backward backward);

  std::atomic<bool> is_open = true;

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<GradNode>> nodes_;
};

// Returns the open tape that tracks one of `arrays`, or null.
std::shared_ptr<Tape> find_open_tape(std::span<const Array> arrays);

// Makes a tape current while a differentiated function runs. Nested scopes share the outer tape.
class TapeScope {
 public:
  explicit TapeScope(std::span<const Array> inputs);
  TapeScope(const TapeScope&) = delete;
  TapeScope& operator=(const TapeScope&) = delete;
  ~TapeScope();

  const std::shared_ptr<Tape>& get_tape() const { return tape_; }
  bool is_outermost() const { return is_outermost_; }
  static bool is_active();  // on this thread

 private:
  std::shared_ptr<Tape> enclosing_tape_, tape_;
  bool is_outermost_;
};

inline bool is_tracked(const Array& x) { return x.state().grad_node && find_open_tape({&x, 1}); }
inline bool is_any_tracked(std::span<const Array> arrays) {
  return std::ranges::any_of(arrays, is_tracked);
}

// Throws TypeError if `x` is tracked. Call it before the values of `x` leave the library.
void require_untracked(const Array& x);

// For `x`, which depends on a differentiated variable by operations that are not on the tape.
[[noreturn]] void throw_unrecorded_error(const Array& x);

Array with_grad_node(const Array& x, std::shared_ptr<GradNode> grad_node,
                     VariableSet source_variables = {});
Array with_source_variables(const Array& x, const VariableSet& source_variables);
VariableSet collect_source_variables(std::span<const Array> arrays);

// Attaches `backward` to `result` if it is floating-point and an input is tracked. The gradients
// may have a wider dtype or a broadcast shape, and trailing zero gradients may be omitted.
template <class F>
Array record_gradient(const Array& result, std::span<const Array> inputs, F backward) {
  if (!is_floating(result.dtype())) return result;
  if (const std::shared_ptr<Tape> tape = find_open_tape(inputs))
    return tape->add_node(result, {inputs.begin(), inputs.end()}, std::move(backward));
  return with_source_variables(result, collect_source_variables(inputs));
}

template <class F>
Array record_gradient(const Array& result, std::initializer_list<Array> inputs, F backward) {
  return record_gradient(result, std::span(inputs), std::move(backward));
}

}  // namespace treadle::ops
