// Guards on the Python state that a traced function read. `treadle/_recorder.py` records them while
// the function is traced, and `compile` checks them before each replay.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "binding.h"

namespace treadle::python {

// A flat list of guards, each of which reads a location and compares its value with the recorded
// one. No check runs Python code such as a property.
//
// Immutable values are compared by value, arrays by variable, and other objects by identity,
// through a weak reference where possible. An exact list, tuple or dict is compared by type only
// and stored in a register, from which later guards read its items. So a guard does not keep a
// container alive, and replacing a container with an equal one needs no new trace.
class GuardSet {
 public:
  enum class Access : std::uint8_t { Attribute, Item, Contents, Buffer };

  // The values of one call.
  struct Bindings {
    // The arguments that are neither arrays nor immutable values: the first registers.
    const std::vector<nb::handle>& objects;
    const std::vector<nb::object>& array_arguments;
    // Captured arrays that are passed to the trace as extra inputs, because the program rebinds
    // them. A check fills the null elements.
    std::vector<nb::object>& captured_inputs;
  };
  struct Failure {
    std::string description;  // the source expression of the first failed guard
    // If the only changes are locations that hold another array now: those arrays.
    std::vector<nb::object> rebound_arrays{};
  };

  explicit GuardSet(const Bindings& bindings);

  // Adds a guard on the current values at a location, and returns them. The caller keeps `owner`
  // and those values alive until recording ends.
  nb::list add(Access access, nb::handle owner, nb::handle key, std::string description);
  // Pins a captured input to its current array, because the trace assigns to that array.
  void pin_captured_input(size_t index, const Variable& variable);
  // Ends recording, and returns a failure if the function changed a location that it accessed.
  // Replacing an array for which `was_used` is false is not a change. The guard then expects the
  // new array, or any array left by a trace if the new one has no value outside this trace.
  std::optional<Failure> finish(const Bindings& bindings,
                                const std::function<bool(const Variable&)>& was_used);

  std::optional<Failure> check(const Bindings& bindings) const;
  bool is_equivalent(const GuardSet& other) const;
  int traverse(visitproc visit, void* arg) const;

 private:
  struct Value {
    enum class Kind : std::uint8_t {
      Missing,
      Strong,
      Weak,
      Container,
      Register,
      Array,
      TracedArray,
      CapturedInput
    };
    Kind kind = Kind::Missing;
    nb::object object{};  // the object, a weak reference to it, or a container's type
    size_t index = 0;     // of the register or the captured input
    std::optional<Variable> variable{};

    bool operator==(const Value& other) const;
  };
  struct Guard {
    Access access;
    Value owner;
    nb::object key;
    std::vector<Value> values{};
    size_t buffer_hash = 0;
    std::string description{};
  };
  using Registers = std::vector<nb::object>;
  using RebindHandler = std::function<bool(size_t guard, size_t value, nb::handle array)>;
  using SharedArguments = std::vector<std::pair<size_t, const Variable::Cell*>>;

  Value make_reference(nb::handle object) const;
  Value make_expected_value(nb::handle object);
  static bool matches(const Value& expected, nb::handle actual, Registers& registers,
                      const Bindings& bindings);
  const Guard* find_failed_guard(const Bindings& bindings, const RebindHandler& on_rebind) const;
  SharedArguments find_shared_arguments(const Bindings& bindings) const;

  std::vector<Guard> guards_;
  std::vector<const Variable::Cell*> captured_cells_;  // sorted; excludes parameters
  SharedArguments shared_arguments_;                   // array arguments that are also captured
  // Only while recording.
  std::unordered_map<PyObject*, size_t> register_indices_, captured_input_indices_;
  size_t register_count_ = 0;
};

// Hashes the shape, item size and elements of an object that supports the buffer protocol.
size_t hash_buffer(nb::handle object);

void bind_guards(nb::module_ module);

}  // namespace treadle::python
