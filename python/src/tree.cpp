#include "tree.h"

namespace treadle::python {
namespace {

// Raises RecursionError at `max_depth`, for example for a list that contains itself. Python's own
// C recursion limit is too high for a thread with a small stack.
class RecursionGuard {
 public:
  RecursionGuard() {
    if (depth_ == max_depth) {
      PyErr_Format(PyExc_RecursionError, "container nesting exceeds the maximum depth of %d",
                   max_depth);
      throw nb::python_error();
    }
    ++depth_;
  }
  RecursionGuard(const RecursionGuard&) = delete;
  RecursionGuard& operator=(const RecursionGuard&) = delete;
  ~RecursionGuard() { --depth_; }

 private:
  static constexpr int max_depth = 500;
  static inline thread_local int depth_ = 0;
};

nb::object rebuild_container(nb::handle container, const nb::list& children) {
  if (PyList_CheckExact(container.ptr())) return children;
  if (PyTuple_CheckExact(container.ptr())) return nb::tuple(children);
  if (PyTuple_Check(container.ptr()))
    return nb::getattr(container.type(), "_make", container.type())(children);
  // A subclass may have any constructor signature and additional state, so copy it.
  nb::object result = PyDict_CheckExact(container.ptr())
                          ? nb::dict()
                          : nb::module_::import_("copy").attr("copy")(container);
  size_t index = 0;
  for (const nb::handle key : container) {
    result[PyDict_Check(container.ptr()) ? nb::borrow(key) : nb::int_(index)] = children[index];
    ++index;
  }
  return result;
}

}  // namespace

bool is_container(nb::handle tree) {
  return PyTuple_Check(tree.ptr()) || PyList_Check(tree.ptr()) || PyDict_Check(tree.ptr());
}

nb::object get_children(nb::handle container) {
  return PyDict_Check(container.ptr()) ? container.attr("values")() : nb::borrow(container);
}

void for_each_leaf(nb::handle tree, const Visitor& visit_leaf, const Visitor& visit_container) {
  if (!is_container(tree)) return visit_leaf(tree);
  const RecursionGuard recursion_guard;
  if (visit_container) visit_container(tree);
  if (PyTuple_Check(tree.ptr())) {  // fast path for call arguments: allocates no iterator
    for (const nb::handle child : nb::borrow<nb::tuple>(tree))
      for_each_leaf(child, visit_leaf, visit_container);
  } else {
    for (const nb::handle child : get_children(tree))
      for_each_leaf(child, visit_leaf, visit_container);
  }
}

nb::object map_leaves(nb::handle tree, const std::function<nb::object(nb::handle)>& f) {
  if (!is_container(tree)) return f(tree);
  const RecursionGuard recursion_guard;
  nb::list children;
  for (const nb::handle child : get_children(tree)) children.append(map_leaves(child, f));
  return rebuild_container(tree, children);
}

}  // namespace treadle::python
