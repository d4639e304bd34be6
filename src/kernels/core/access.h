// Loads from an InputExpr (prologue) and stores to an OutputExpr (epilogue) inside a kernel. The
// kernel chooses its coordinates and the block width along each; this file handles strides,
// vectorized access, dtype conversion and boundary predication.
#pragma once

#include "kernels/core/expression.h"

namespace treadle::kernels {

// A kernel coordinate: the row-major flat index over `axes`. With `width == vector_width`, the
// index is a multiple of `width` and addresses `width` consecutive elements. The index must be in
// bounds; the elements after it that are not load as unspecified values and are not stored.
struct Coordinate {
  Dims axes;
  int width = 1;
};

using Indexing = std::vector<Coordinate>;
using Index = std::vector<U32>;

// One coordinate for each axis.
Indexing make_axis_indexing(int rank);

// Whether `layout`, or the largest buffer of `expression`, can be accessed with vector
// instructions under `indexing`.
bool is_vectorizable(const Layout& layout, const Indexing& indexing);
bool has_vectorizable_loads(const Expression& expression, const Indexing& indexing);

// Computes the addresses, in one layout, of the block of elements at an index.
class AddressCalculator {
 public:
  // `may_overrun` allows the last vector to extend past the end of its axis.
  AddressCalculator(const Layout& layout, const Indexing& indexing, bool may_overrun);

  // The coordinate along which accesses are vectorized, if any. Addresses are then in vectors.
  std::optional<size_t> get_vector_coordinate() const { return vector_coordinate_; }
  // `component` is the element's offset within the block, along each coordinate.
  U32 compute_address(const Index& index, const Dims& component) const;

 private:
  struct Axis {
    U32 size, stride;
  };
  struct CoordinateLayout {
    std::vector<Axis> axes;  // innermost first
    std::optional<U32>
        last_index;  // set if a block can cross a row boundary or the end of the array
  };

  std::optional<size_t> vector_coordinate_;
  std::vector<CoordinateLayout> coordinate_layouts_;
  U32 offset_ = 0;
};

// Evaluates an expression on blocks. A block's values are in row-major order.
class ExprEvaluator {
 public:
  // Issues the loads of the block at `index` early; a later evaluation reuses the loaded values.
  void prefetch(const Index& index) const;

 protected:
  ExprEvaluator(const Expression& expression, Indexing indexing);

  // The value of every node, for the element of the block at offset `component`.
  Values evaluate(const Index& index, const Dims& component, std::optional<Value> result) const;
  const Indexing& get_indexing() const { return indexing_; }
  const std::vector<Dims>& get_components() const { return components_; }

 private:
  Value load_leaf(size_t leaf_index, const Index& index, Dims component) const;

  const Expression& expression_;
  Indexing indexing_;
  std::vector<Dims> components_;
  std::vector<std::optional<AddressCalculator>> leaf_addresses_;  // for each leaf
};

class Reader : public ExprEvaluator {
 public:
  Reader(const InputExpr& input, Indexing indexing) : ExprEvaluator(input, std::move(indexing)) {}

  Values operator()(const Index& index) const;
};

class Writer : public ExprEvaluator {
 public:
  Writer(const OutputExpr& output, Indexing indexing);

  // `results` is empty if the expression has no `Leaf::Kind::Result` leaf.
  void operator()(const Index& index, const Values& results) const;

 private:
  Bool is_in_bounds(const Index& index, const Dims& component) const;

  const OutputExpr& output_;
  std::vector<AddressCalculator> store_addresses_;
  // For each coordinate, its extent if that is not a multiple of its width.
  std::vector<std::optional<U32>> ragged_extents_;
};

}  // namespace treadle::kernels
