// Bindings of autograd for functions of flat lists. `treadle._transforms` extends them to pytrees.
#include "casters.h"
#include "treadle/gradient.h"
#include "tree.h"

namespace treadle::python {

void bind_gradients(nb::module_ module) {
  module.def("stop_gradient", stop_gradient, "x"_a,
             "The values of `x`, treated as a constant by differentiation.");
  module.def(
      "map_leaves",
      [](const nb::callable& f, nb::handle tree) {
        return map_leaves(tree,
                          [&](nb::handle leaf) { return call_python(f, nb::make_tuple(leaf)); });
      },
      "f"_a, "tree"_a.none(),
      nb::sig("def map_leaves(f: collections.abc.Callable[[typing.Any], object], tree: object)"
              " -> typing.Any"));
  module.def("value_and_grad",
             [](const nb::callable& f, const Arrays& primals, const Variables& variables) {
               const auto [value, grads] = value_and_grad(
                   [&](const Arrays& arguments) {
                     return load<Array>(call_python(f, nb::make_tuple(arguments)));
                   },
                   primals, variables);
               return std::pair(value, grads);
             });

  nb::class_<Vjp>(module, "Vjp")
      .def("__init__",
           [](Vjp* self, const nb::callable& f, const Arrays& primals, const Variables& variables) {
             new (self) Vjp(vjp(
                 [&](const Arrays& arguments) {
                   return load<Arrays>(call_python(f, nb::make_tuple(arguments)));
                 },
                 primals, variables));
           })
      .def_ro("outputs", &Vjp::outputs)
      .def("pullback",
           [](const Vjp& self, const Arrays& cotangents) { return self.pullback(cotangents); });
}

}  // namespace treadle::python
