#include "treadle/manipulation.h"

#include "casters.h"
#include "host.h"

namespace treadle::python {
namespace {

// Accepts the forms of `numpy.pad`: one width, one (before, after) pair, or a pair for each axis.
std::vector<PadWidth> parse_pad_widths(nb::handle pad_width) {
  const nb::object rows = get_numpy().module.attr("atleast_2d")(pad_width);
  std::vector<PadWidth> widths;
  for (const nb::handle row : rows) {
    const Dims pair = load<Dims>(row);
    if (pair.empty() || pair.size() > 2)
      throw ValueError("pad: pad_width must contain (before, after) pairs, got " + to_string(pair));
    widths.push_back({pair[0], pair[-1]});
  }
  return widths;
}

}  // namespace

void bind_manipulation(nb::module_ module) {
  module.def(
      "reshape",
      [](const Array& x, const Shape& shape, std::optional<bool> must_copy) {
        return must_copy == true ? copy(reshape(x, shape)) : reshape(x, shape);
      },
      "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none(),
      "The same elements in another shape, of which one size may be -1.");
  module.def("permute_dims", permute_dims, "x"_a, "axes"_a, "Permutes the axes of `x`.");
  module.def("matrix_transpose", matrix_transpose, "x"_a, "The last two axes swapped.");
  module.def("moveaxis", moveaxis, "x"_a, "source"_a, "destination"_a,
             "Moves axes, leaving the others in their order.");
  module.def("expand_dims", expand_dims, "x"_a, "axis"_a = 0, "Adds an axis of size one.");
  module.def("squeeze", squeeze, "x"_a, "axis"_a, "Removes axes of size one.");
  module.def("broadcast_to", broadcast_to, "x"_a, "shape"_a, "Broadcasts `x` to `shape`.");
  module.def(
      "broadcast_arrays",
      [](const nb::args& arrays) { return broadcast_arrays(load<Arrays>(arrays)); }, "arrays"_a,
      "Broadcasts the arrays to one shape.");
  module.def("flip", flip, "x"_a, "axis"_a = nb::none(), "Reverses some axes, or all.");
  module.def(
      "unstack",
      [](const Array& x, std::int64_t axis) { return nb::tuple(nb::cast(unstack(x, axis))); },
      "x"_a, "axis"_a = 0,
      nb::sig("def unstack(x: treadle._types.ArrayLike, axis: int = 0) -> tuple[Array, ...]"),
      "The slices along an axis.");
  module.def("concat", concat, "arrays"_a, "axis"_a = 0,
             "Concatenates arrays along an axis. With `axis=None` they are flattened first.");
  module.def("stack", stack, "arrays"_a, "axis"_a = 0, "Concatenates arrays along a new axis.");
  module.def("repeat", repeat, "x"_a, "repeats"_a, "axis"_a = nb::none(),
             "Repeats each element along an axis, or in the flattened array.");
  module.def("tile", tile, "x"_a, "repetitions"_a, "Repeats the whole array along each axis.");
  module.def("roll", roll, "x"_a, "shift"_a, "axis"_a = nb::none(),
             "Shifts elements cyclically along axes, or in the flattened array.");
  module.def("take", take, "x"_a, "indices"_a, "axis"_a = nb::none(),
             "Gathers `indices` along an axis. An out-of-range index raises IndexError when the "
             "result is read.");
  module.def("take_along_axis", take_along_axis, "x"_a, "indices"_a, "axis"_a = -1,
             "Gathers along an axis, with separate `indices` for each 1-D slice.");
  module.def("index_add", index_add, "x"_a, "axis"_a, "index"_a, "source"_a,
             "Floating-point `x` with the slices of `source` added at `index`. Duplicate indices "
             "accumulate.");
  module.def(
      "pad",
      [](const Array& x, nb::handle pad_width, std::string_view mode, Scalar constant_values) {
        if (mode != "constant")
          throw ValueError("pad: mode must be 'constant', got '" + std::string(mode) + "'");
        return pad(x, parse_pad_widths(pad_width), constant_values);
      },
      "x"_a, "pad_width"_a, "mode"_a = "constant", nb::kw_only(), "constant_values"_a = 0,
      "Pads `x` with a constant. `pad_width` is one width, a (before, after) pair, or a pair per "
      "axis.");
}

}  // namespace treadle::python
