// Eager assignments to state, which must survive an out-of-range index. A compiled function gets
// the same guarantee from its plan.
#pragma once

#include <unordered_set>

#include "treadle/variable.h"

namespace treadle::ops {

// For its lifetime, records the current thread's assignments. Unless `commit` has returned, its
// destructor undoes them.
class StateTransaction {
 public:
  StateTransaction();
  StateTransaction(const StateTransaction&) = delete;
  StateTransaction& operator=(const StateTransaction&) = delete;
  ~StateTransaction();

  void record_assignment(const Variable& variable, Array previous);
  // Evaluates the assigned values, with a rollback on the device if an index check fails.
  void commit();

 private:
  void evaluate_with_rollback(Arrays values);

  std::vector<std::pair<Variable, Array>> previous_values_;
  std::unordered_set<const Variable::Cell*> assigned_cells_;
};

// Assigns `value`, so that `variable` keeps its previous one if `value` turns out to depend on an
// out-of-range index.
void assign_state(const Variable& variable, const Array& value);

// Whether the rollback kernel can restore `previous` over a new value of this type.
bool can_roll_back(const Array& previous, DType dtype, const Shape& shape,
                   const runtime::Context* context);

// Waits for the device if need be, and throws IndexError if the materialized `x` is invalid.
void check_indices(const Array& x);

}  // namespace treadle::ops
