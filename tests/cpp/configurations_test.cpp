// Checks that every autotuning candidate matches the kernel's default configuration, on sizes that
// are not multiples of a tile. The Python case table checks the default configuration.
#include <gtest/gtest-spi.h>

#include <set>

#include "autotune/benchmark.h"
#include "autotune/device_lowering.h"
#include "compiler/fusion.h"
#include "helpers.h"
#include "ops/core/array_state.h"

namespace treadle::tests {
namespace {

struct CheckedProblem {
  kernels::TuningProblem problem;
  std::vector<autotune::CandidateResult> results;
};

// Checks the candidates of every fused op that computes `results` and has at least two.
std::vector<CheckedProblem> check_tunable_ops(const Arrays& results, bool static_shapes = false) {
  runtime::Context& context = default_device().context();
  std::vector<graph::NodePtr> roots;
  for (const Array& result : results) roots.push_back(ops::get_operand(result).node);
  graph::FusedGraph graph = fuse(graph::Graph(roots, context.get_capabilities()));
  std::vector<CheckedProblem> checked;
  for (kernels::FusedOp& fused_op : graph.ops) {
    fused_op.renumber_slots(context.get_capabilities());
    kernels::TuningProblem tuning_problem;
    kernels::LoweringOptions options = autotune::make_lowering_options(context, static_shapes);
    options.select_candidate = [&](const kernels::TuningProblem& problem) {
      return tuning_problem = problem, 0;
    };
    fused_op.lower(options);
    if (tuning_problem.candidates.size() < 2) continue;
    checked.push_back(
        {tuning_problem, autotune::check_candidates(fused_op, context, static_shapes,
                                                    tuning_problem.candidates.size())});
  }
  return checked;
}

// Also fails unless each of `kernel_names` is a word in the tuning key of a distinct op whose
// candidates were compared.
void expect_candidates_match(std::multiset<std::string> kernel_names, const Arrays& results,
                             bool static_shapes = false) {
  for (const auto& [problem, candidate_results] : check_tunable_ops(results, static_shapes)) {
    for (size_t i = 0; i < candidate_results.size(); ++i) {
      EXPECT_EQ(candidate_results[i].rejection_reason, std::nullopt)
          << problem.tuning_key << ": " << problem.candidates[i];
    }
    const auto found = std::ranges::find_if(kernel_names, [&](const std::string& name) {
      return (" " + problem.tuning_key).contains(" " + name + " ");
    });
    if (found != kernel_names.end()) kernel_names.erase(found);
  }
  EXPECT_THAT(kernel_names, testing::IsEmpty()) << "no candidates were compared for these kernels";
}

bool is_gpu() { return !default_device().capabilities().is_software; }

Arrays compute_gradients_and_output(const std::function<Array(const Arrays&)>& f,
                                    const Arrays& inputs) {
  const Vjp result = vjp([&](const Arrays& x) { return Arrays{f(x)}; }, inputs);
  Arrays results = result.pullback({make_random_array(result.outputs[0].shape())});
  results.push_back(result.outputs[0]);
  return results;
}

TEST(Configurations, Matmul) {
  expect_candidates_match({"matmul"},
                          {matmul(make_random_array({37, 531}), make_random_array({45, 531}).T()) +
                           make_random_array({45})});
}

TEST(Configurations, LargeMatmul) {
  if (!is_gpu()) GTEST_SKIP() << "the larger tiles take minutes on a software device";
  for (const bool static_shapes : {false, true}) {
    expect_candidates_match(
        {"matmul", "matmul", "matmul"},
        compute_gradients_and_output(
            [](const Arrays& x) { return matmul(x[0], x[1]); },
            {make_random_array({3, 1101, 523}), make_random_array({3, 523, 1207})}),
        static_shapes);
    // Eligible for cuBLASLt: large, with no fused ops.
    expect_candidates_match(
        {"matmul", "matmul"},
        {matmul(make_random_array({3, 520, 264}, bfloat16).mT(),
                make_random_array({3, 1400, 520}, bfloat16).mT()),
         matmul(make_random_array({1000, 777}, float16), make_random_array({777, 1048}, float16))},
        static_shapes);
    expect_candidates_match(
        {"matmul", "matmul", "matmul"},
        compute_gradients_and_output(
            [](const Arrays& x) { return matmul(x[0], x[1]); },
            {make_random_array({300, 2052}, float16), make_random_array({2052, 204}, float16)}),
        static_shapes);
  }
}

TEST(Configurations, Stencils) {
  expect_candidates_match(
      {"depthwise_convolution", "depthwise_convolution", "max_pool"},
      {nn::conv2d(make_random_array({2, 40, 61, 59}), make_random_array({40, 1, 3, 3}),
                  {.padding = 1, .groups = 40}),
       nn::max_pool2d(make_random_array({2, 40, 61, 59}), 2, {.stride = 1}),
       nn::conv2d(make_random_array({2, 40, 61, 60}), make_random_array({40, 1, 3, 5}),
                  {.padding = 2, .groups = 40})});
  expect_candidates_match(
      {"max_pool"},
      compute_gradients_and_output(
          [](const Arrays& x) { return nn::max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); },
          {make_random_array({2, 40, 123, 120})}));
}

TEST(Configurations, Convolution) {
  if (!is_gpu()) GTEST_SKIP() << "the larger tiles take minutes on a software device";
  for (const std::int64_t channels : {7, 72}) {
    expect_candidates_match(
        {"convolution", "filter_gradient"},
        compute_gradients_and_output(
            [](const Arrays& x) {
              return nn::conv2d(x[0], x[1], {.stride = {2, 1}, .padding = 1});
            },
            {make_random_array({9, channels, 45, 38}), make_random_array({130, channels, 3, 3})}));
  }
}

TEST(Configurations, Attention) {
  if (!is_gpu()) GTEST_SKIP() << "a software device has one configuration";
  for (const std::int64_t head_dim : {20, 64, 136}) {
    const Array mask = make_random_array({301, 333});
    const auto attend = [&](const Arrays& x) {
      return nn::scaled_dot_product_attention(x[0], x[1], x[2],
                                              {.attn_mask = mask, .is_causal = head_dim == 64});
    };
    expect_candidates_match(
        {"attention", "attention_query_gradient", "attention_key_gradients"},
        compute_gradients_and_output(
            attend, {make_random_array({3, 301, head_dim}), make_random_array({3, 333, head_dim}),
                     make_random_array({3, 333, head_dim})}));
  }
  // Eligible for cuDNN: contiguous, packed QKV and grouped-query attention.
  const Array packed =
      permute_dims(make_random_array({2, 601, 3, 6, 64}, float16), {2, 0, 3, 1, 4});
  expect_candidates_match(
      {"attention", "attention", "attention"},
      {nn::scaled_dot_product_attention(make_random_array({5, 701, 128}, bfloat16),
                                        make_random_array({5, 733, 128}, bfloat16),
                                        make_random_array({5, 733, 128}, bfloat16)),
       nn::scaled_dot_product_attention(packed[0], packed[1], packed[2]),
       nn::scaled_dot_product_attention(
           make_random_array({2, 6, 601, 64}, float16), make_random_array({2, 2, 640, 64}, float16),
           make_random_array({2, 2, 640, 64}, float16), {.enable_gqa = true})},
      true);
}

// Small enough for the CUDA emulator. The gradients cover the transposed operand layouts.
TEST(Configurations, TensorCores) {
  if (default_device().capabilities().cuda_architecture < 80)
    GTEST_SKIP() << "requires tensor cores";
  for (const DType dtype : {float32, float16, bfloat16}) {
    expect_candidates_match({"matmul", "matmul", "matmul"},
                            compute_gradients_and_output(
                                [](const Arrays& x) { return matmul(x[0], x[1]); },
                                {make_random_array({136, 264}, dtype),
                                 make_random_array({264, dtype == float16 ? 72 : 75}, dtype)}));
    expect_candidates_match(
        {"convolution", "filter_gradient"},
        compute_gradients_and_output(
            [](const Arrays& x) {
              return nn::conv2d(x[0], x[1], {.stride = {2, 1}, .padding = 1});
            },
            {make_random_array({2, 24, 11, 9}, dtype), make_random_array({20, 24, 3, 3}, dtype)}));
    expect_candidates_match(
        {"matmul"},
        {nn::gelu(matmul(make_random_array({70, 256}, dtype), make_random_array({256, 76}, dtype)) -
                  make_random_array({70, 76}, dtype))});
    expect_candidates_match({"convolution"},
                            {nn::conv2d(make_random_array({3, 70, 5, 16}, dtype),
                                        make_random_array({20, 70, 1, 1}, dtype))});
    // The gradient of the sums is materialized as float32, so packing converts it to `dtype`.
    expect_candidates_match(
        {"matmul", "matmul", "matmul"},
        compute_gradients_and_output(
            [](const Arrays& x) { return nn::gelu(matmul(x[0], x[1])); },
            {make_random_array({72, 64}, dtype), make_random_array({64, 80}, dtype)}));
    const std::int64_t head_dim = dtype == float16 ? 80 : 20;
    expect_candidates_match({"attention", "attention_query_gradient", "attention_key_gradients"},
                            compute_gradients_and_output(
                                [](const Arrays& x) {
                                  return nn::scaled_dot_product_attention(x[0], x[1], x[2],
                                                                          {.is_causal = true});
                                },
                                {make_random_array({1, 197, head_dim}, dtype),
                                 make_random_array({1, 205, head_dim}, dtype),
                                 make_random_array({1, 205, 24}, dtype)}));
  }
}

TEST(Configurations, ReductionsAndRowwiseOps) {
  const Array x = make_random_array({301, 508});
  expect_candidates_match(
      {"sum", "sum", "argmax", "moments", "softmax", "layer_norm"},
      {sum(x), sum(x, {.axis = 0}), argmax(x, {.axis = 0}), var(x[Slice{1}].T(), {.axis = 1}),
       nn::softmax(x, 1), nn::layer_norm(x, {508})},
      true);
}

TEST(Configurations, Sort) {
  const TopK top_k = topk(astype(make_random_array({2, 12001}), is_gpu() ? float32 : uint8), 7001);
  expect_candidates_match({"argsort"}, {top_k.values, top_k.indices});
}

TEST(Configurations, SortOf64BitKeys) {
  // The generated integers are small, so a fused power that wraps around fills all eight bytes.
  const Array base = astype(arange(7001), int64);
  const Array cube = base * base * base;
  const TopK top_k = topk(cube * cube, 7001);
  expect_candidates_match({"argsort"}, {top_k.values, top_k.indices});
}

TEST(Configurations, Elementwise) {
  const Array x = make_random_array({1501, 1403});
  expect_candidates_match({"map"}, {astype(x + 1, float16)});
  expect_candidates_match({"transpose"}, {copy(x.T())});
}

TEST(Configurations, FailsIfNothingIsCompared) {
  // An array this small has one elementwise configuration.
  EXPECT_NONFATAL_FAILURE(expect_candidates_match({"map"}, {make_random_array({8}) + 1}),
                          "no candidates were compared");
}

// The candidates of `emit_faulty_linear`. Only the first two are correct.
enum class Variant : int {  // NOLINT(performance-enum-size): a configuration holds ints
  Reference,
  Reordered,
  DropsTwoK,
  DropsBias,
  DropsLastRow,
  WrongElement
};

// x @ weight + bias, with one thread per output element.
void emit_faulty_linear(kernels::LoweringContext& context) {
  using namespace lang;
  struct Config {
    Variant variant;

    auto list_fields() const {
      return std::to_array<kernels::ConfigField>({{"variant", std::to_underlying(variant)}});
    }
  };
  const std::vector<Config> configs{{Variant::Reference},    {Variant::Reordered},
                                    {Variant::DropsTwoK},    {Variant::DropsBias},
                                    {Variant::DropsLastRow}, {Variant::WrongElement}};
  const Variant variant = context.select_config("faulty_linear", {}, configs).variant;
  const Shape& shape = context.outputs[0].shape;
  const int64_t k = context.inputs[0].shape[1] - (variant == Variant::DropsTwoK ? 2 : 0);
  const int64_t thread_count = shape.product() - (variant == Variant::DropsLastRow ? shape[1] : 0);
  context.emit_parallel_for("faulty_linear", thread_count, [&](U32 row) {
    const U32 column = kernels::pop_coordinate(row, shape[1]);
    const auto load = [&](int input, U32 i, U32 j) {
      return F32(kernels::Reader(context.inputs[input], kernels::make_axis_indexing(2))({i, j})[0]);
    };
    Var<F32> total(variant == Variant::DropsBias ? 0 : load(2, 0, column));
    for (const U32 step : range(0, k)) {
      const U32 i = variant == Variant::Reordered ? k - 1 - step : step;
      total = *total + load(0, row, i) * load(1, i, column);
    }
    if (variant == Variant::WrongElement) total = *total + select(row + column == 0, F32(4), 0);
    kernels::Writer(context.outputs[0], kernels::make_axis_indexing(2))({row, column}, {*total});
  });
}

using Transform = std::function<Array(const Array&)>;

// Whether each Variant is accepted, with `prologue` applied to x and `epilogue` to the result.
std::vector<bool> check_faulty_linear(DType dtype, int64_t k, const Transform& prologue,
                                      const Transform& epilogue = std::identity{}) {
  const Array result =
      ops::call_primitive("faulty_linear", kernels::make_primitive({}, emit_faulty_linear),
                          {prologue(make_random_array({24, k}, dtype)),
                           make_random_array({k, 40}, dtype), make_random_array({1, 40}, dtype)},
                          {{float32, {24, 40}}})[0];
  const std::vector<CheckedProblem> checked = check_tunable_ops({epilogue(astype(result, dtype))});
  std::vector<bool> is_accepted;
  for (const autotune::CandidateResult& candidate : checked.at(0).results)
    is_accepted.push_back(!candidate.rejection_reason);
  return is_accepted;
}

constexpr std::array only_correct_variants{true, true, false, false, false, false};

TEST(CandidateCheck, RejectsPlantedFaults) {
  for (const DType dtype : {float32, float16, bfloat16}) {
    SCOPED_TRACE(fmt::format("{}", dtype));
    EXPECT_THAT(check_faulty_linear(dtype, 531, std::identity{}),
                testing::ElementsAreArray(only_correct_variants));
    EXPECT_THAT(check_faulty_linear(dtype, 8192, std::identity{}),
                testing::ElementsAreArray(only_correct_variants));
  }
}

TEST(CandidateCheck, AcceptsRoundingDifferences) {
  // The prologue makes the sums depend on their order, and the epilogue cancels rounded values.
  const Transform prologue = [](const Array& x) { return tanh(x); };
  const Transform epilogue = [](const Array& y) { return y - tanh(y); };
  for (const DType dtype : {float32, float16, bfloat16}) {
    SCOPED_TRACE(fmt::format("{}", dtype));
    EXPECT_THAT(check_faulty_linear(dtype, 531, prologue),
                testing::ElementsAreArray(only_correct_variants));
    EXPECT_THAT(check_faulty_linear(dtype, 531, prologue, epilogue),
                testing::ElementsAre(true, true, false, false, false, testing::_));
  }
}

TEST(CandidateCheck, ComparesFiniteElementsAroundNaNs) {
  const Transform take_sqrt = [](const Array& x) { return sqrt(x); };
  // Signed inputs make half of the outputs NaN in the first case, and all of them in the second.
  EXPECT_THAT(check_faulty_linear(float32, 531, std::identity{}, take_sqrt),
              testing::ElementsAre(true, true, false, false, false, testing::_));
  EXPECT_THAT(check_faulty_linear(float32, 531, take_sqrt),
              testing::ElementsAreArray(only_correct_variants));
}

TEST(CandidateCheck, RejectsAllCandidatesIfOutputsAreAlwaysNaN) {
  EXPECT_THAT(check_faulty_linear(float32, 64, [](const Array& x) { return sqrt(-abs(x)); }),
              testing::AllOf(testing::SizeIs(6), testing::Each(false)));
}

}  // namespace
}  // namespace treadle::tests
