#include "kernels/conv/convolution.h"

#include "base/check.h"
#include "kernels/core/map.h"
#include "kernels/gemm/gemm.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// Indexes the implicit im2col matrix, which has one column per output pixel of the batch.
class Im2colIndexer {
 public:
  Im2colIndexer(const Shape& image, const Window& window, const Shape& output)
      : y_indexer_(window.height, image[3], output[3]),
        x_indexer_(window.width, image[4], output[4]),
        output_height_(add_size_argument(output[3])),
        output_width_(add_size_argument(output[4])) {}

  struct Pixel {
    U32 batch, row, column;
    Bool is_valid;
  };
  // The input pixel that filter tap `tap` reads for the flat output pixel `output`.
  Pixel operator()(U32 output, U32 tap) const {
    const U32 flat_row = output / output_width_;
    const U32 image = flat_row / output_height_;
    const int64_t kernel_width = x_indexer_.get_axis().kernel_size;
    const WindowIndexer::Tap row = y_indexer_(flat_row - image * output_height_,
                                              tap / kernel_width * y_indexer_.get_axis().dilation);
    const WindowIndexer::Tap column = x_indexer_(
        output - flat_row * output_width_, tap % kernel_width * x_indexer_.get_axis().dilation);
    return {image, row.input_index, column.input_index, row.is_valid && column.is_valid};
  }

 private:
  WindowIndexer y_indexer_, x_indexer_;
  U32 output_height_, output_width_;
};

auto make_im2col_reader(const InputExpr& image, const Window& window, const Shape& output,
                        U32 group) {
  return [group, read = Reader(image, make_axis_indexing(5)),
          im2col = Im2colIndexer(image.shape, window, output)](U32 pixel, U32 tap, U32 channel) {
    const auto [batch, row, column, is_valid] = im2col(pixel, tap);
    return zero_unless(is_valid, read({batch, group, channel, row, column})[0]);
  };
}

// The image is packed channels-last. An operand row is one output pixel's window: for each tap,
// the 16-byte vectors that hold one input pixel's channels.
PackedGemmOperand make_packed_im2col_operand(const InputExpr& image, MmaPrecision precision,
                                             Major major, const Window& window,
                                             const Shape& output) {
  const auto locate = [=, shape = image.shape](const PackedOperand& packed,
                                               U32 group) -> PackedOperand::MatrixIndexer {
    return [=, im2col = Im2colIndexer(shape, window, output),
            locate_vector = packed.make_indexer({{{0}}, {{1}}, {{3}}, {{4}}, {{2}}}),
            vectors_per_tap = add_size_argument(ceil_div(shape[2], copy_vector_elements)),
            pixel_count = add_size_argument(output[0] * output[3] * output[4])](U32 pixel,
                                                                                U32 vector_index) {
      const U32 tap = vector_index / vectors_per_tap;
      const auto [batch, row, column, is_valid] = im2col(pixel, tap);
      const auto [index, bytes] =
          locate_vector({batch, group, row, column, vector_index - tap * vectors_per_tap});
      return PackedOperand::CopySource{
          index, select(is_valid && tap < window.get_tap_count() && pixel < pixel_count, bytes, 0)};
    };
  };
  return {PackedOperand(image, precision, 2), major, locate};
}

// Copies `input` to a scratch buffer whose axes are stored in `order`, outermost first.
InputExpr emit_permuted_copy(LoweringContext& context, const InputExpr& input, const Dims& order) {
  const LoweringContext::Scratch scratch =
      context.allocate_scratch(input.get_dtype(), select_dims(input.shape, order));
  const Leaf& leaf = scratch.input.leaves[0];
  emit_elementwise(context, {input.permute_axes(order),
                             {{static_cast<int>(input.nodes.size()) - 1, leaf.slot, leaf.layout}}});
  Dims inverse = order;
  for (int i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return scratch.input.permute_axes(inverse);
}

bool is_identity(const WindowAxis& axis) {
  return axis.kernel_size == 1 && axis.stride == 1 && axis.padding == 0 && axis.input_dilation == 1;
}

std::string make_variant_name(const Window& window) {
  return fmt::format("{}x{}/{}*{}", window.height.kernel_size, window.width.kernel_size,
                     window.height.stride, window.height.input_dilation);
}

void lower_convolution(LoweringContext& context, const GemmDTypes& dtypes, const Window& window) {
  const InputExpr& image = context.inputs[0];
  const Shape& output = context.outputs[0].shape;
  const int64_t channels = image.shape[2];
  const int64_t k = window.get_tap_count() * channels;

  const bool is_pointwise = is_identity(window.height) && is_identity(window.width) &&
                            image.shape.slice(3, 5) == output.slice(3, 5);

  // Channels are innermost along K, so the elements of a vector share one tap and one bounds check.
  // Consecutive threads load consecutive pixels.
  const auto make_im2col_operand = [&](U32 group) -> GemmOperand {
    if (is_pointwise) return make_operand(image, {1}, {0, 3, 4}, {2}, group);
    const auto load = [=, load_pixel = make_im2col_reader(image, window, output, group),
                       channel_count = add_size_argument(channels),
                       last_index = add_size_argument(k - 1)](U32 pixel, U32 first_index) {
      Values values;
      for (int i = 0; i < vector_width; ++i) {
        const U32 k_index =
            channels % vector_width == 0 ? first_index : min(first_index + i, last_index);
        const U32 tap = window.get_tap_count() == 1 ? 0 : k_index / channel_count;
        values.push_back(load_pixel(
            pixel, tap, k_index - tap * channel_count + (channels % vector_width == 0 ? i : 0)));
      }
      return values;
    };
    return {{Major::K, Major::MN}, load, output[0] * output[3] * output[4]};
  };
  InputExpr filters = context.inputs[1];
  GemmProblem problem{"convolution",
                      make_variant_name(window),
                      dtypes,
                      k,
                      [&](U32 group) { return make_operand(filters, {0}, {1}, {2, 3, 4}, group); },
                      make_im2col_operand,
                      context.outputs[0],
                      {{{1}, {2}, {0, 3, 4}}}};
  // K iterates over channels before taps, so make the filters' channel axis contiguous.
  problem.prepare_operands = [&] {
    if (window.get_tap_count() > 1 && channels > 1)
      filters = emit_permuted_copy(context, filters, {0, 2, 3, 4, 1});
  };
  problem.precision = select_mma_precision(context.get_target(), dtypes);
  if (const std::optional<MmaPrecision>& precision = problem.precision) {
    // A pointwise convolution uses an MN-major image without a transpose, if the image width is a
    // multiple of `copy_vector_elements`.
    const bool uses_mn_major_image =
        is_pointwise && image.get_fastest_axis() == 4 && image.shape[4] % copy_vector_elements == 0;
    problem.packed = {make_packed_operand(filters, *precision, Major::K, {0}, {1}, {2, 3, 4}),
                      uses_mn_major_image
                          ? make_packed_operand(image, *precision, Major::MN, {1}, {0, 3, 4}, {2})
                          : make_packed_im2col_operand(image, *precision, Major::K, window, output),
                      window.get_tap_count() * round_up(channels, copy_vector_elements),
                      problem.axes[2]};
  }
  emit_gemm(context, std::move(problem));
}

void lower_filter_gradient(LoweringContext& context, const GemmDTypes& dtypes,
                           const Window& window) {
  const InputExpr& image = context.inputs[0];
  const InputExpr& gradient = context.inputs[1];
  const int64_t column_count = image.shape[2] * window.get_tap_count();

  // K is the output pixel, and consecutive threads load consecutive pixels.
  const auto make_im2col_operand = [&](U32 group) -> GemmOperand {
    const auto load = [=, load_pixel = make_im2col_reader(image, window, gradient.shape, group),
                       last_index = add_size_argument(column_count - 1)](U32 first_index,
                                                                         U32 pixel) {
      Values values;
      for (int i = 0; i < vector_width; ++i) {
        const U32 column =
            column_count % vector_width == 0 ? first_index + i : min(first_index + i, last_index);
        values.push_back(
            load_pixel(pixel, column % window.get_tap_count(), column / window.get_tap_count()));
      }
      return values;
    };
    return {{Major::MN, Major::K}, load, column_count};
  };
  const auto make_gradient_operand = [&](U32 group) {
    return make_operand(gradient, {1}, {2}, {0, 3, 4}, group);
  };
  GemmProblem problem{"filter_gradient",
                      make_variant_name(window),
                      dtypes,
                      select_dims(gradient.shape, {0, 3, 4}).product(),
                      make_gradient_operand,
                      make_im2col_operand,
                      context.outputs[0],
                      {{{0}, {1}, {2, 3, 4}}}};
  problem.precision = select_mma_precision(context.get_target(), dtypes);
  if (const std::optional<MmaPrecision>& precision = problem.precision;
      precision && image.shape[2] % copy_vector_elements == 0) {
    problem.packed = {
        make_packed_operand(gradient, *precision, Major::MN, {1}, {2}, {0, 3, 4}),
        make_packed_im2col_operand(image, *precision, Major::MN, window, gradient.shape),
        problem.k,
        {3, 4, 2}};
  }
  emit_gemm(context, std::move(problem));
}

void lower_depthwise_convolution(LoweringContext& context, const GemmDTypes& dtypes,
                                 const Window& window) {
  const Shape& output = context.outputs[0].shape;
  Stencil::emit_launch(context, "depthwise_convolution", window, [&](const Stencil& stencil) {
    const Reader filters(context.inputs[1], {{{0, 1}}, {{2, 3, 4}}});
    const U32 filter = stencil.get_plane() % add_size_argument(output[1] * output[2]);
    const U32 plane =
        output[2] == 1 ? stencil.get_plane() : stencil.get_plane() / add_size_argument(output[2]);
    const auto accumulate_tap = [&](const Values& sum, const Stencil::Tap& tap) {
      return Values{multiply_add(zero_unless(tap.is_valid, tap.value),
                                 filters({filter, tap.tap_index})[0], sum[0])};
    };
    stencil.store(context.outputs[0],
                  stencil.fold_taps(plane, {make_constant(get_compute_type(dtypes.accumulator), 0)},
                                    accumulate_tap),
                  0);
  });
}

}  // namespace

PrimitivePtr make_convolution(const GemmDTypes& dtypes, const Window& window) {
  return make_primitive({.reuses_inputs = true, .axis_labels = "ngc,go__c->ngo", .name = "conv2d"},
                        lower_convolution, dtypes, window);
}

PrimitivePtr make_depthwise_convolution(const GemmDTypes& dtypes, const Window& window) {
  return make_primitive({.reuses_inputs = true, .axis_labels = "ngc,go__c->ngo", .name = "conv2d"},
                        lower_depthwise_convolution, dtypes, window);
}

PrimitivePtr make_filter_gradient(const GemmDTypes& dtypes, const Window& window) {
  return make_primitive({.reuses_inputs = true, .axis_labels = "ngc,ngo->goc", .name = "conv2d"},
                        lower_filter_gradient, dtypes, window);
}

}  // namespace treadle::kernels
