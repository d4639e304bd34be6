// Variables and flags, and how `compile`, `export` and `grad` intercept their reads and writes.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "autograd/variable_set.h"
#include "treadle/variable.h"

namespace treadle {

struct Variable::Cell {
  Cell(Array initial, bool is_state);

  Array load();
  // As `load`, with `id` as the value's source variable if the cell has one.
  Array load_with_id();
  // Returns the previous value, so that the caller can release it after its locks.
  Array exchange(Array value);
  // Stores `value` and returns true, if the cell holds `expected`. Takes the variable lock.
  bool compare_exchange(const Array& expected, const Array& value);

  const std::uint64_t trace_id;  // of the trace that created it, or 0
  const ops::VariableSet id;     // empty for `Variable::wrap_result`
  std::atomic<bool> has_rollback = !id.empty();

 private:
  std::mutex mutex_;
  Array value_;
};

struct TraceGuardValue::Cell {
  std::atomic<double> value;
  const std::uint64_t trace_id;
};

namespace ops {

// The variable lock makes a read-modify-write of several variables atomic, such as a compiled step
// or a random draw. It is taken after a context's lock, and no array may be released under it.
std::unique_lock<std::mutex> lock_variables();

// Sets `variable` to `value` and returns true, unless it no longer holds `expected`.
bool compare_and_set(const Variable& variable, const Array& expected, const Array& value);

// For its lifetime, the current thread reads a placeholder for each variable that already exists,
// and its assignments are recorded instead of applied.
class VariableCapture {
 public:
  struct VariableAccess {
    Variable variable;
    std::optional<Array> placeholder;  // if it was read before it was assigned
    std::optional<Array> assigned;
    size_t assignment_count = 0;
  };
  struct CreatedVariable {
    std::weak_ptr<Variable::Cell> cell;
    Arrays values;  // its initial value, then each assigned one
  };
  struct FlagGuard {
    std::shared_ptr<TraceGuardValue::Cell> cell;
    std::optional<double> read;  // if it was read before it was assigned
    std::optional<double> assigned;
  };

  VariableCapture();
  VariableCapture(const VariableCapture&) = delete;
  VariableCapture& operator=(const VariableCapture&) = delete;
  ~VariableCapture();

  uint64_t get_id() const { return id_; }

  // Returns the variables that were created under this capture and are still alive, such as a cache
  // that is initialized on first use. If there are any, the function must be traced again.
  std::vector<CreatedVariable> take_escaped_variables();
  // Called in that second run, which shows how many assignments each call makes to them. Undoes as
  // many assignments of the first run, and returns whether there were any, which needs a third run.
  bool roll_back_assignments(const std::vector<CreatedVariable>& escaped_variables);

  void forget_created_variables() { created_.clear(); }

  std::vector<VariableAccess> variables;
  std::vector<FlagGuard> flags;
  // By argument index: the variables that are differentiated while that argument is a constant.
  std::map<size_t, VariableSet> differentiated_variables;

 private:
  friend Variable;
  friend TraceGuardValue;
  VariableAccess& record_access(const Variable& variable);
  FlagGuard& record_access(const std::shared_ptr<TraceGuardValue::Cell>& cell);

  std::uint64_t id_;
  VariableCapture* outer_;
  std::map<const Variable::Cell*, size_t> access_indices_;
  std::map<const Variable::Cell*, CreatedVariable> created_;
};

// For its lifetime, the current thread reads `values` for `variables`, until it assigns to them.
class VariableSubstitution {
 public:
  VariableSubstitution(const Variables& variables, std::span<const Array> values);
  VariableSubstitution(const VariableSubstitution&) = delete;
  VariableSubstitution& operator=(const VariableSubstitution&) = delete;
  ~VariableSubstitution();

  bool was_read() const { return was_read_; }

 private:
  friend Variable;

  VariableSubstitution* outer_;
  bool was_read_ = false;
  std::map<const Variable::Cell*, Array> values_;
};

// Returns a placeholder with the dtype, shape and device of `x`.
Array make_placeholder_like(const Array& x);

}  // namespace ops
}  // namespace treadle
