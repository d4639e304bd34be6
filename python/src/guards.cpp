#include "guards.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "casters.h"
#include "treadle/compile.h"

namespace treadle::python {
namespace {

using Access = GuardSet::Access;

// Like `inspect.getattr_static`, but native data descriptors such as slots are evaluated. Returns
// null if the attribute is missing.
nb::object lookup_attribute(PyObject* owner, PyObject* name) {
  PyTypeObject* const type = Py_TYPE(owner);
  PyObject* const descriptor = _PyType_Lookup(type, name);
  if (PyType_Check(owner)) {
    PyObject* const value = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(owner), name);
    if (value != nullptr) return nb::borrow(value);
  }
  if (descriptor != nullptr && Py_TYPE(descriptor)->tp_descr_set != nullptr) {
    if (!Py_IS_TYPE(descriptor, &PyMemberDescr_Type) &&
        !Py_IS_TYPE(descriptor, &PyGetSetDescr_Type))
      return nb::borrow(descriptor);
    PyObject* const value =
        Py_TYPE(descriptor)->tp_descr_get(descriptor, owner, reinterpret_cast<PyObject*>(type));
    if (value == nullptr) PyErr_Clear();  // an empty slot or cell
    return nb::steal(value);
  }
  if (PyObject** const dict = _PyObject_GetDictPtr(owner); dict != nullptr && *dict != nullptr) {
    if (PyObject* const value = PyDict_GetItemWithError(*dict, name)) return nb::borrow(value);
  }
  return nb::borrow(descriptor);
}

// `owner` is a dict, list or tuple. Returns null if the item is missing.
nb::object lookup_item(PyObject* owner, PyObject* key) {
  if (PyDict_Check(owner)) return nb::borrow(PyDict_GetItemWithError(owner, key));
  const Py_ssize_t size = PySequence_Fast_GET_SIZE(owner);
  Py_ssize_t index = PyNumber_AsSsize_t(key, nullptr);
  if (index < 0) index += size;
  return nb::borrow(index >= 0 && index < size ? PySequence_Fast_GET_ITEM(owner, index) : nullptr);
}

// Calls `visit` on each element of a container, or on each key and value, until it returns false.
bool visit_contents(PyObject* owner, const auto& visit) {
  if (PyList_Check(owner) || PyTuple_Check(owner)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(owner); ++i) {
      if (!visit(PySequence_Fast_GET_ITEM(owner, i))) return false;
    }
    return true;
  }
  if (PyDict_Check(owner)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(owner, &position, &key, &value) != 0;) {
      if (!visit(key) || !visit(value)) return false;
    }
    if (!PyODict_Check(owner)) return true;  // an OrderedDict stores its order separately
  }
  for (const nb::handle element : nb::handle(owner)) {
    if (!visit(element)) return false;
  }
  return true;
}

bool visit_values(Access access, PyObject* owner, PyObject* key, const auto& visit) {
  if (access == Access::Attribute) return visit(lookup_attribute(owner, key));
  if (access == Access::Item) return visit(lookup_item(owner, key));
  return visit_contents(owner, visit);
}

bool is_same_value(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (a == nullptr || b == nullptr || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a)) {  // bitwise: NaN equals itself, and -0.0 differs from 0.0
    return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  return (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a)) &&
         PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

// Returns null if the referent is dead. The C API for this differs between Python versions.
PyObject* get_referent(nb::handle weak_reference) {
  PyObject* const referent = reinterpret_cast<PyWeakReference*>(weak_reference.ptr())->wr_object;
  return referent != Py_None && Py_REFCNT(referent) > 0 ? referent : nullptr;
}

bool is_plain_array(nb::handle object) {
  return object.is_valid() && is_array(object) && !is_parameter(object);
}

const Variable& get_variable(nb::handle array) { return *nb::inst_ptr<Variable>(array); }

}  // namespace

size_t hash_buffer(nb::handle object) {
  Py_buffer view{};
  if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  std::string copy;
  std::string_view bytes(static_cast<const char*>(view.buf), static_cast<size_t>(view.len));
  if (PyBuffer_IsContiguous(&view, 'A') == 0) {
    copy.resize(bytes.size());
    if (PyBuffer_ToContiguous(copy.data(), &view, view.len, 'C') != 0) throw nb::python_error();
    bytes = copy;
  }
  size_t hash = std::hash<std::string_view>{}(bytes);
  const auto combine = [&](Py_ssize_t value) {
    hash = hash * 1000003 + static_cast<size_t>(value);
  };
  combine(view.itemsize);
  combine(PyBuffer_IsContiguous(&view, 'F'));
  for (int axis = 0; axis < view.ndim; ++axis) combine(view.shape[axis]);
  return hash;
}

bool GuardSet::Value::operator==(const Value& other) const {
  return kind == other.kind && index == other.index && variable == other.variable &&
         is_same_value(object.ptr(), other.object.ptr());
}

GuardSet::GuardSet(const Bindings& bindings) {
  for (const nb::handle object : bindings.objects)
    register_indices_.try_emplace(object.ptr(), register_count_++);
  for (size_t i = 0; i < bindings.captured_inputs.size(); ++i)
    captured_input_indices_.try_emplace(bindings.captured_inputs[i].ptr(), i);
}

GuardSet::Value GuardSet::make_reference(nb::handle object) const {
  if (const auto found = register_indices_.find(object.ptr()); found != register_indices_.end())
    return {.kind = Value::Kind::Register, .index = found->second};
  if (PyType_SUPPORTS_WEAKREFS(Py_TYPE(object.ptr())) == 0)
    return {Value::Kind::Strong, nb::borrow(object)};
  return {Value::Kind::Weak, nb::weakref(object)};
}

GuardSet::Value GuardSet::make_expected_value(nb::handle object) {
  PyObject* const pointer = object.ptr();
  if (pointer == nullptr) return {};
  if (const auto found = captured_input_indices_.find(pointer);
      found != captured_input_indices_.end())
    return {.kind = Value::Kind::CapturedInput, .index = found->second};
  if (is_plain_array(object)) return {.kind = Value::Kind::Array, .variable = get_variable(object)};
  if (PyTuple_CheckExact(pointer) || PyList_CheckExact(pointer) || PyDict_CheckExact(pointer)) {
    if (register_indices_.try_emplace(pointer, register_count_).second) {
      ++register_count_;
      return {Value::Kind::Container, nb::borrow(object.type())};
    }
  }
  return make_reference(object);
}

nb::list GuardSet::add(Access access, nb::handle owner, nb::handle key, std::string description) {
  Guard guard{.access = access,
              .owner = make_reference(owner),
              .key = nb::borrow(key),
              .description = std::move(description)};
  nb::list values;
  if (access == Access::Buffer) {
    guard.buffer_hash = hash_buffer(owner);
  } else {
    visit_values(access, owner.ptr(), key.ptr(), [&](nb::handle value) {
      guard.values.push_back(make_expected_value(value));
      if (value.is_valid()) values.append(value);
      return true;
    });
  }
  guards_.push_back(std::move(guard));
  return values;
}

void GuardSet::pin_captured_input(size_t index, const Variable& variable) {
  for (Guard& guard : guards_) {
    for (Value& value : guard.values) {
      if (value.kind == Value::Kind::CapturedInput && value.index == index)
        value.variable = variable;
    }
  }
}

bool GuardSet::matches(const Value& expected, nb::handle actual, Registers& registers,
                       const Bindings& bindings) {
  if (!actual.is_valid()) return expected.kind == Value::Kind::Missing;
  switch (expected.kind) {
    case Value::Kind::Missing: return false;
    case Value::Kind::Strong: return is_same_value(expected.object.ptr(), actual.ptr());
    case Value::Kind::Weak: return get_referent(expected.object) == actual.ptr();
    case Value::Kind::Register: return registers[expected.index].is(actual);
    case Value::Kind::Container:
      registers.push_back(nb::borrow(actual));
      return actual.type().is(expected.object);
    case Value::Kind::TracedArray:
      return is_plain_array(actual) && TraceCache::is_traced(get_variable(actual).get());
    case Value::Kind::Array:
    case Value::Kind::CapturedInput: break;
  }
  if (!is_plain_array(actual)) return false;
  if (expected.variable && *expected.variable != get_variable(actual)) return false;
  if (expected.kind == Value::Kind::Array) return true;
  nb::object& input = bindings.captured_inputs[expected.index];
  if (!input.is_valid()) input = nb::borrow(actual);
  return input.is(actual);
}

// A guard does not fail on a location that holds another array if `on_rebind` returns true.
const GuardSet::Guard* GuardSet::find_failed_guard(const Bindings& bindings,
                                                   const RebindHandler& on_rebind) const {
  Registers registers;
  registers.reserve(register_count_);
  for (const nb::handle object : bindings.objects) registers.push_back(nb::borrow(object));
  for (const Guard& guard : guards_) {
    PyObject* owner = guard.owner.object.ptr();
    if (guard.owner.kind == Value::Kind::Weak) owner = get_referent(owner);
    if (guard.owner.kind == Value::Kind::Register) owner = registers[guard.owner.index].ptr();
    if (owner == nullptr) return &guard;
    if (guard.access == Access::Buffer) {
      if (hash_buffer(owner) != guard.buffer_hash) return &guard;
      continue;
    }
    size_t count = 0;
    const bool holds = visit_values(guard.access, owner, guard.key.ptr(), [&](nb::handle actual) {
      if (count == guard.values.size()) return false;
      const size_t index = count++;
      return matches(guard.values[index], actual, registers, bindings) ||
             (is_plain_array(actual) &&
              on_rebind(static_cast<size_t>(&guard - guards_.data()), index, actual));
    });
    if (!holds || count != guard.values.size()) return &guard;
  }
  return nullptr;
}

// Captured inputs are numbered after the arguments. One that is also an argument has no cell.
GuardSet::SharedArguments GuardSet::find_shared_arguments(const Bindings& bindings) const {
  SharedArguments shared;
  if (captured_cells_.empty() && bindings.captured_inputs.empty()) return shared;
  size_t index = 0;
  for (const auto* arrays : {&bindings.array_arguments, &std::as_const(bindings.captured_inputs)}) {
    for (const nb::object& array : *arrays) {
      if (++index; !is_plain_array(array)) continue;
      const Variable::Cell* const cell = get_variable(array).cell().get();
      if (std::ranges::binary_search(captured_cells_, cell)) shared.emplace_back(index, cell);
      if (arrays != &bindings.array_arguments &&
          std::ranges::contains(bindings.array_arguments, array.ptr(), &nb::object::ptr))
        shared.emplace_back(index, nullptr);
    }
  }
  return shared;
}

std::optional<GuardSet::Failure> GuardSet::finish(
    const Bindings& bindings, const std::function<bool(const Variable&)>& was_used) {
  register_indices_.clear();
  captured_input_indices_.clear();
  const Guard* const failed =
      find_failed_guard(bindings, [&](size_t guard, size_t index, nb::handle array) {
        Value& value = guards_[guard].values[index];
        if (value.kind != Value::Kind::Array || was_used(*value.variable)) return false;
        const bool is_traced = TraceCache::is_traced(get_variable(array).get());
        value = is_traced ? Value{Value::Kind::TracedArray} : make_reference(array);
        return true;
      });
  if (failed != nullptr) return Failure{failed->description};
  for (const Guard& guard : guards_) {
    for (const Value& value : guard.values) {
      if (value.variable) captured_cells_.push_back(value.variable->cell().get());
    }
  }
  std::ranges::sort(captured_cells_);
  shared_arguments_ = find_shared_arguments(bindings);
  return std::nullopt;
}

std::optional<GuardSet::Failure> GuardSet::check(const Bindings& bindings) const {
  std::optional<Failure> failure;
  const Guard* const failed =
      find_failed_guard(bindings, [&](size_t guard, size_t index, nb::handle array) {
        if (guards_[guard].values[index].kind != Value::Kind::Array) return false;
        if (!failure) failure.emplace(guards_[guard].description);
        failure->rebound_arrays.push_back(nb::borrow(array));
        return true;
      });
  if (failed != nullptr) return Failure{failed->description};
  if (!failure && find_shared_arguments(bindings) != shared_arguments_)
    return Failure{"an array argument that the function also captures"};
  return failure;
}

bool GuardSet::is_equivalent(const GuardSet& other) const {
  return shared_arguments_ == other.shared_arguments_ &&
         std::ranges::equal(guards_, other.guards_, [](const Guard& a, const Guard& b) {
           return a.access == b.access && a.owner == b.owner && a.values == b.values &&
                  a.buffer_hash == b.buffer_hash && is_same_value(a.key.ptr(), b.key.ptr());
         });
}

int GuardSet::traverse(visitproc visit, void* arg) const {
  for (const Guard& guard : guards_) {
    Py_VISIT(guard.owner.object.ptr());
    for (const Value& value : guard.values) Py_VISIT(value.object.ptr());
  }
  return 0;
}

void bind_guards(nb::module_ module) {
  nb::enum_<Access>(module, "GuardAccess")
      .value("ATTRIBUTE", Access::Attribute)
      .value("ITEM", Access::Item)
      .value("CONTENTS", Access::Contents)
      .value("BUFFER", Access::Buffer);
  // The values at a location, read as a guard reads them. The list is empty if it is missing.
  module.def(
      "read_location",
      [](Access access, nb::handle owner, nb::handle key) {
        nb::list values;
        if (access == Access::Buffer) return values;
        visit_values(access, owner.ptr(), key.ptr(), [&](nb::handle value) {
          if (value.is_valid()) values.append(value);
          return true;
        });
        return values;
      },
      "access"_a, "owner"_a.none(), "key"_a.none());
}

}  // namespace treadle::python
