// Mutable state that outlives a call: parameters, optimizer moments, running statistics and
// training flags. Copies of a handle share one cell, and `compile` captures the cell by reference.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "treadle/array.h"

namespace treadle {

// A mutable cell that holds an array. A compiled function reads its current value on each call, and
// replays the assignments that were traced.
class Variable {
 public:
  struct Cell;

  explicit Variable(Array value);
  // For language bindings, whose arrays are all mutable: a cell that holds an intermediate result.
  // Its value stays dependent on the variables that it was computed from, until it is assigned.
  static Variable wrap_result(Array value);

  Variable(const Variable&) = default;
  Variable(Variable&&) = default;
  Variable& operator=(const Variable&) & = default;
  Variable& operator=(Variable&&) & = default;
  ~Variable() = default;

  // Differentiating with respect to this variable throws if the function uses an array that was
  // computed from `get()` beforehand, because no gradient can flow through that array.
  Array get() const;
  // The value as an independent copy, which a later differentiation treats as a constant.
  Array get_snapshot() const;
  operator Array() const { return get(); }
  // If `value` depends on an out-of-range index, the assignment is rolled back.
  void set(Array value) const;
  // Enables the rollback in `set` for a variable from `wrap_result`, which otherwise keeps the
  // invalid value.
  void enable_rollback() const;

  const std::shared_ptr<Cell>& cell() const { return cell_; }
  friend bool operator==(const Variable&, const Variable&) = default;

 private:
  Variable(Array value, bool is_state);

  std::shared_ptr<Cell> cell_;
};

using Variables = std::vector<Variable>;

// Calls `update`, and evaluates the variables that it assigns as one transaction. If that throws,
// or if one of the values depends on an out-of-range index, all of them keep their previous values.
void update_atomically(const std::function<void()>& update);

// Arrays keyed by PyTorch's dotted names, such as "blocks.0.weight".
using StateDict = std::map<std::string, Array>;

namespace nn {
using NamedVariables = std::vector<std::pair<std::string, Variable>>;
}

// A host scalar on which traces are guarded, such as an optimizer's momentum. A compiled function
// caches one trace for each value that it read, and replays its assignments.
class TraceGuardValue {
 public:
  struct Cell;

  explicit TraceGuardValue(double value);

  double get() const;
  void set(double value) const;

 private:
  std::shared_ptr<Cell> cell_;
};

// A TraceGuardValue for a boolean, such as a module's training flag.
class TraceGuardFlag {
 public:
  explicit TraceGuardFlag(bool value) : value_(value) {}

  bool get() const { return value_.get() != 0; }
  void set(bool value) const { value_.set(value); }

 private:
  TraceGuardValue value_;
};

}  // namespace treadle
