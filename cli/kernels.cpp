// `treadle kernels`: a sample call for each kernel family, and its generated source.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "commands.h"
#include "treadle/treadle.h"

namespace treadle::cli {
namespace {

using Inputs = const Arrays&;
using Function = std::function<Array(Inputs)>;

struct KernelFamily {
  std::string name, call;
  std::vector<Shape> shapes;  // of the arguments a, b and c
  Function run;
};

Array to_indices(const Array& x) { return astype(x, int32); }

const std::vector<KernelFamily>& get_kernel_families() {
  const Shape matrix{1024, 1024};
  const Shape images{8, 64, 56, 56};
  const Shape attention_shape{2, 8, 1024, 64};
  static const std::vector<KernelFamily> all{
      {"map", "gelu(a + b)", {matrix, matrix}, [](Inputs x) { return nn::gelu(x[0] + x[1]); }},
      {"transpose", "a.T", {matrix}, [](Inputs x) { return x[0].T(); }},
      {"concat", "concat([a, b], axis=1)", {matrix, matrix}, [](Inputs x) { return concat(x, 1); }},
      {"random",
       "a + normal(a.shape)",
       {matrix},
       [](Inputs x) { return x[0] + random::normal(x[0].shape()); }},
      {"sum", "sum(a)", {matrix}, [](Inputs x) { return sum(x[0]); }},
      {"sum_columns", "sum(a, axis=0)", {matrix}, [](Inputs x) { return sum(x[0], {.axis = 0}); }},
      {"argmax", "argmax(a, axis=1)", {matrix}, [](Inputs x) { return argmax(x[0], {.axis = 1}); }},
      {"scan", "cumulative_sum(a)", {{1'048'576}}, [](Inputs x) { return cumulative_sum(x[0]); }},
      {"sort", "sort(a)", {{256, 4096}}, [](Inputs x) { return sort(x[0]); }},
      {"gather",
       "embedding(int32(b), a)",
       {matrix, {4096}},
       [](Inputs x) { return nn::embedding(to_indices(x[1]), x[0]); }},
      {"matmul", "a @ b", {matrix, matrix}, [](Inputs x) { return matmul(x[0], x[1]); }},
      {"softmax", "softmax(a, 1)", {matrix}, [](Inputs x) { return nn::softmax(x[0], 1); }},
      {"log_softmax",
       "log_softmax(a, 1)",
       {matrix},
       [](Inputs x) { return nn::log_softmax(x[0], 1); }},
      {"layer_norm",
       "layer_norm(a, weight=b, bias=c)",
       {matrix, {1024}, {1024}},
       [](Inputs x) { return nn::layer_norm(x[0], x[1].shape(), {x[1], x[2]}); }},
      {"rms_norm",
       "rms_norm(a, weight=b)",
       {matrix, {1024}},
       [](Inputs x) { return nn::rms_norm(x[0], x[1].shape(), {x[1]}); }},
      {"batch_norm",
       "batch_norm(a, training=True)",
       {images},
       [](Inputs x) { return nn::batch_norm(x[0], {.training = true}); }},
      {"convolution",
       "conv2d(a, b, padding=1)",
       {images, {64, 64, 3, 3}},
       [](Inputs x) { return nn::conv2d(x[0], x[1], {.padding = 1}); }},
      {"depthwise",
       "conv2d(a, b, padding=1, groups=64)",
       {images, {64, 1, 3, 3}},
       [](Inputs x) { return nn::conv2d(x[0], x[1], {.padding = 1, .groups = 64}); }},
      {"max_pool", "max_pool2d(a, 2)", {images}, [](Inputs x) { return nn::max_pool2d(x[0], 2); }},
      {"avg_pool", "avg_pool2d(a, 2)", {images}, [](Inputs x) { return nn::avg_pool2d(x[0], 2); }},
      {"attention",
       "scaled_dot_product_attention(a, b, c)",
       {attention_shape, attention_shape, attention_shape},
       [](Inputs x) { return nn::scaled_dot_product_attention(x[0], x[1], x[2]); }},
  };
  return all;
}

std::string describe_family(const KernelFamily& family) {
  std::vector<std::string> arguments;
  arguments.reserve(family.shapes.size());
  for (const Shape& shape : family.shapes)
    arguments.push_back(fmt::format("{} {}", "abc"[arguments.size()], to_string(shape)));
  return fmt::format("{} of {}", family.call, fmt::join(arguments, ", "));
}

}  // namespace

void list_kernels() {
  for (const KernelFamily& family : get_kernel_families())
    fmt::print("{:<13}{}\n", family.name, describe_family(family));
}

void print_kernels(const std::string& name, const std::string& target, bool backward) {
  const auto family = std::ranges::find(get_kernel_families(), name, &KernelFamily::name);
  if (family == get_kernel_families().end())
    throw ValueError("unknown kernel '" + name + "'; run `treadle kernels` for the list");

  Arrays arguments;
  for (const Shape& shape : family->shapes) arguments.push_back(zeros(shape));
  if (backward) {
    const Array result = family->run(arguments);
    if (!is_floating(result.dtype())) throw ValueError(name + " has no gradient");
    arguments.push_back(result);
  }
  const auto run = [&](Inputs x) -> Outputs {
    if (!backward) return {{family->run(x)}};
    const auto forward = [&](Inputs primals) { return Arrays{family->run(primals)}; };
    return {vjp(forward, Arrays(x.begin(), x.end() - 1)).pullback({x.back()})};
  };
  const Export files = make_export(run, arguments, {.target = target});

  fmt::print("// {}{}\n", backward ? "The gradients, given the result's as a last input, of " : "",
             describe_family(*family));
  std::istringstream plan(files.plan);
  for (std::string line; std::getline(plan, line);) fmt::print("// {}\n", line);
  for (const auto& [file, source] : files.kernels) fmt::print("\n{}", source);
}

}  // namespace treadle::cli
