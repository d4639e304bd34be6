// Sliding-window indexing and direct stencil kernels, shared by convolution and pooling.
#pragma once

#include "kernels/core/lowering_context.h"

namespace treadle::kernels {

// One axis of a window. Tap `t` of output `o` reads index o * stride + t * dilation - padding of
// the input after `input_dilation - 1` zeros are inserted between its elements. Input dilation
// expresses a transposed convolution as a convolution. All fields are compile-time constants.
struct WindowAxis {
  int64_t kernel_size, stride = 1, padding = 0, dilation = 1, input_dilation = 1;

  int64_t get_dilated_size() const { return (kernel_size - 1) * dilation + 1; }
};

struct Window {
  WindowAxis height, width;

  int64_t get_tap_count() const { return height.kernel_size * width.kernel_size; }
};

// Whether applying `filter_count` filters to one plane is faster as a stencil per filter than as an
// implicit GEMM, in which the filters share the image loads.
bool should_use_stencil(const Window& window, int64_t filter_count);

// Maps output indices to input indices along one axis of a window, inside a kernel.
class WindowIndexer {
 public:
  WindowIndexer(const WindowAxis& axis, int64_t input_size, int64_t output_size);

  struct Tap {
    U32 input_index;  // clamped to the input
    Bool is_valid;
  };
  // The tap at `offset` from the start of the window of output index `output`.
  Tap operator()(U32 output, U32 offset) const;
  const WindowAxis& get_axis() const { return axis_; }

 private:
  WindowAxis axis_;
  U32 last_index_;
  bool is_always_in_bounds_;
};

// A direct kernel in which each thread computes a small tile of outputs, and loads the inputs that
// their windows share once. The last two axes are height and width; the others index the planes.
class Stencil {
 public:
  struct Tap {
    U32 tap_index;    // within the window, in row-major order
    U32 input_index;  // within the input's plane
    Bool is_valid;
    Value value;  // unspecified unless `is_valid`
  };
  using AccumulateFunction = std::function<Values(const Values& state, const Tap& tap)>;

  // Emits a launch that reads `context.inputs[0]` and covers the shape of `context.outputs[0]`.
  static void emit_launch(LoweringContext& context, const char* name, const Window& window,
                          const std::function<void(const Stencil&)>& body);

  // (plane, row, column) coordinates.
  static Indexing make_plane_indexing(int rank, int width = 1);

  U32 get_plane() const { return plane_; }
  // Accumulates all taps in `input_plane`, and returns the final state of each output of the tile.
  std::vector<Values> fold_taps(U32 input_plane, const Values& initial,
                                const AccumulateFunction& accumulate) const;
  // Stores element `value_index` of each of `states`.
  void store(const OutputExpr& output, const std::vector<Values>& states, size_t value_index) const;

 private:
  struct ThreadTile {
    int rows, columns;

    auto list_fields() const {
      return std::to_array<ConfigField>({{"rows", rows}, {"columns", columns}});
    }
  };
  Stencil(const Window& window, const InputExpr& input, const Shape& output, ThreadTile tile,
          U32 thread);

  const InputExpr& input_;
  WindowIndexer y_indexer_, x_indexer_;
  ThreadTile tile_;
  int64_t output_height_;
  U32 plane_ = 0, row_offset_ = 0, column_offset_ = 0;
};

// Returns `value`, or zero for a tap that lies in the padding.
inline Value zero_unless(const Bool& is_valid, Value value) {
  return select(is_valid, value, lang::make_constant(value.get_type(), 0));
}

}  // namespace treadle::kernels
