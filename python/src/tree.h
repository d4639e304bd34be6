// Pytrees: nested lists, tuples, named tuples and dicts. Any other object is a leaf.
#pragma once

#include <functional>

#include "binding.h"

namespace treadle::python {

using Visitor = std::function<void(nb::handle)>;

bool is_container(nb::handle tree);
// Returns an iterable over the children. For a dict, these are its values.
nb::object get_children(nb::handle container);

// `visit_container`, if given, is called on each container before its children (pre-order).
void for_each_leaf(nb::handle tree, const Visitor& visit_leaf,
                   const Visitor& visit_container = nullptr);

// Returns a tree of the same structure, with each leaf replaced by `f(leaf)`.
nb::object map_leaves(nb::handle tree, const std::function<nb::object(nb::handle)>& f);

}  // namespace treadle::python
