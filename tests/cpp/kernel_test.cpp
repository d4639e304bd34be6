// Custom kernels.
#include "treadle/kernel.h"

#include "helpers.h"

namespace treadle::tests {
namespace {

using lang::F32;
using lang::I32;
using lang::thread_index;
using lang::Type;
using lang::U32;
using testing::ElementsAre;
using In = const CustomKernel::Inputs&;
using Out = const CustomKernel::Outputs&;

const CustomKernel& get_difference_kernel() {
  static const CustomKernel kernel("differences", [](In in, Out out) {
    const U32 i = lang::workgroup_index() * lang::workgroup_size() + thread_index();
    out[0].store(i, F32(in[0][i + 1]) - F32(in[0][i]));
  });
  return kernel;
}

Array compute_differences(const Array& x) {
  return get_difference_kernel()({x}, {{x.shape(), x.dtype()}}, {(x.size() + 255) / 256})[0];
}

Arrays run_kernel(const CustomKernel::Body& body, int thread_count = 64) {
  return CustomKernel("faulty", body)({ones({4})}, {{{4}}}, {1, thread_count});
}

TEST(CustomKernel, ReadsViewsAndHalfPrecisionAndZeroOutOfBounds) {
  const Array x = asarray(std::vector{1.0, 2.0, 4.0, 8.0, 16.0, 32.0}, {2, 3}, {float16});
  EXPECT_THAT(compute_differences(x.T() * 2).to_vector<float>(),
              ElementsAre(14, -12, 28, -24, 56, -64));
  EXPECT_EQ(compute_differences(zeros({0, 3})).shape(), (Shape{0, 3}));
}

TEST(CustomKernel, ShiftsAndDividesByAnyConstant) {
  const Arrays results = run_kernel([](In in, Out out) {
    const U32 six = lang::convert<U32>(F32(in[0][0])) * 6;
    const std::array values{six << 33, six >> 33, six / 0, six % 0};
    for (int i = 0; i < 4; ++i) out[0].store(i, lang::convert<F32>(values.at(i)));
  });
  EXPECT_THAT(results[0].to_vector<int>(), ElementsAre(12, 3, 6, 0));
}

TEST(CustomKernel, ConstantsMayEvaluateToInfinityOrNaN) {
  const auto body = [](In, Out out) {
    const F32 zero = lang::convert<F32>(U32(0));
    const std::array values{F32(1) / F32(0),
                            -F32(1) / zero,
                            (F32(1e30) + F32(1e30)) * F32(1e30),
                            lang::native::exp2(max(F32(200), F32(1))),
                            lang::native::log2(select(F32(1) < F32(2), zero, F32(1))),
                            lang::native::sqrt(floor(F32(-0.5))),
                            zero / zero,
                            F32(3) / F32(2)};
    for (size_t i = 0; i < values.size(); ++i) out[0].store(i, values.at(i));
  };
  const float inf = lang::infinity;
  EXPECT_THAT(CustomKernel("constants", body)({}, {{{8}}}, {1, 1})[0].to_vector<float>(),
              ElementsAre(inf, -inf, inf, inf, -inf, testing::IsNan(), testing::IsNan(), 1.5));
}

TEST(CustomKernel, ShiftsAndDividesByAnyValue) {
  const CustomKernel kernel("integers", [](In in, Out out) {
    const I32 a(in[0][thread_index()]);
    const I32 b(in[1][thread_index()]);
    const U32 count = lang::bitcast<U32>(b);
    const std::array values{a / b,
                            a % b,
                            a << count,
                            a >> count,
                            select(-a < 0, I32(1), I32(0)),
                            lang::bitcast<I32>(lang::bitcast<U32>(a) / count)};
    for (int i = 0; i < 6; ++i) out[0].store(thread_index() * 6 + i, values.at(i));
  });
  const Arrays results =
      kernel({asarray({7, INT32_MIN, -7}), asarray({0, -1, 33})}, {{{18}, int32}}, {1, 3});
  EXPECT_THAT(results[0].to_vector<int>(),
              testing::ElementsAreArray({7, 0, 7, 7, 1, 7,           //
                                         INT32_MIN, 0, 0, -1, 1, 0,  //
                                         0, -7, -14, -4, 0, 130150523}));
}

TEST(CustomKernel, ComputesWith64BitIntegers) {
  const CustomKernel kernel("wide_integers", [](In in, Out out) {
    const lang::Shared tile(Type::I64, 2, 4);
    const lang::I64 a(in[0][thread_index()]);
    tile.store_component(thread_index() / 4, thread_index() % 4, a * a / -7);
    lang::barrier();
    const lang::Values neighbors = tile.load(thread_index() / 4);
    out[0].store(thread_index(), lang::I64(neighbors[0]) + lang::I64(neighbors[3]) + (a << 97));
  });
  const std::vector<int64_t> x{3'000'000'000, -5, 0, -2'000'000'001, 1, 2, 3, 70'000};
  std::vector<int64_t> expected;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto compute_term = [&](size_t j) { return static_cast<uint64_t>(x[j] * x[j] / -7); };
    expected.push_back(static_cast<int64_t>(compute_term(i / 4 * 4) + compute_term(i / 4 * 4 + 3) +
                                            (static_cast<uint64_t>(x[i]) << 33U)));
  }
  EXPECT_EQ(kernel({asarray(x)}, {{{8}, int64}}, {1, 8})[0].to_vector<int64_t>(), expected);
}

TEST(CustomKernel, ConvertsBetween32BitAnd64BitElements) {
  const CustomKernel kernel("decrement", [](In in, Out out) {
    out[0].store(thread_index(), I32(in[0][thread_index()]) - 1);
  });
  const Array x = arange(3);
  ASSERT_EQ(x.dtype(), int64);
  EXPECT_THAT(kernel({x}, {{x.shape(), x.dtype()}}, {1, 3})[0].to_vector<int64_t>(),
              ElementsAre(-1, 0, 1));
}

TEST(CustomKernel, FunctionNamesMayBeReservedOrDuplicated) {
  const Arrays results = run_kernel([](In in, Out out) {
    F32 x(in[0][thread_index()]);
    int step = 0;
    for (const char* name : {"float", "fn", "fmaxf", "__syncthreads", "v0", "a", "2x", "a"}) {
      ++step;
      x = lang::function(name, [&](F32 y) { return y + static_cast<float>(step); }, x);
    }
    out[0].store(thread_index(), x);
  });
  EXPECT_THAT(results[0].to_vector<float>(), testing::Each(37));
}

TEST(CustomKernel, ShufflesInPartialSubgroup) {
  if (default_device().capabilities().subgroup_size < 4)
    GTEST_SKIP() << "requires subgroup_size >= 4";
  const auto swap = [](In, Out out) {
    out[0].store(thread_index() - 32, lang::shuffle_xor(lang::convert<F32>(thread_index()), 3));
  };
  EXPECT_THAT(run_kernel(swap, 36)[0].to_vector<float>(), ElementsAre(35, 34, 33, 32));
  EXPECT_THAT([&] { run_kernel(swap, 34); },
              fails_with<ValueError>("workgroup size (34) must be a multiple of 4"));
}

TEST(CustomKernel, IsCachedReplayedAndProfiled) {
  eval(compute_differences(make_random_array({300})));
  const Array x = make_random_array({1000});
  const std::int64_t before = stats().compilations;
  eval(compute_differences(x));
  EXPECT_EQ(stats().compilations, before);

  const auto replayed = compile(compute_differences);
  replayed(x);
  Profile profile;
  const Array result = replayed(x);
  EXPECT_THAT(profile.table(), testing::HasSubstr("differences"));
  EXPECT_EQ(result.to_vector<float>(), (concat({x[Slice{1}], zeros({1})}) - x).to_vector<float>());
}

TEST(CustomKernel, OutputsAreZeroInitializedAndSupportAtomicAdd) {
  eval(copy(full({5}, NAN)));  // leaves NaNs in the allocator's cache
  const CustomKernel histogram("histogram", [](In in, Out out) {
    when(thread_index() < in[0].size(),
         [&] { out[0].add(lang::bitcast<U32>(in[0][thread_index()]), 1); });
  });
  EXPECT_THAT(histogram({asarray({1, 3, 1, 1, 99, -1})}, {{{5}}, {{7}}}, {1})[0].to_vector<float>(),
              ElementsAre(0, 3, 0, 1, 0));
}

TEST(CustomKernel, SharedMemoryIndicesAreClamped) {
  const Arrays result = run_kernel([](In, Out out) {
    const lang::Shared first(Type::F32, 4);
    const lang::Shared second(Type::F32, 4);
    second.store(thread_index(), {F32(7)});
    lang::barrier();
    first.store(thread_index() + 4, {F32(1)});
    lang::barrier();
    out[0].store(thread_index(), F32(second.load(thread_index())[0]) + F32(first.load(1000)[0]));
  });
  EXPECT_THAT(result[0].to_vector<float>(), testing::Each(8));
}

TEST(CustomKernel, RequiresCustomGradient) {
  const Array x = asarray({1.0, 2.0, 4.0});
  EXPECT_THAT([&] { grad([](const Array& y) { return sum(compute_differences(y)); })(x); },
              fails_with<ValueError>("differences: has no gradient"));
  const auto sum_differences = [](const Array& y) {
    return sum(with_gradient(compute_differences(y), {y}, [](const Array& g, const Array&) {
      return Arrays{pad(g[Slice{.stop = -1}], {{1, 0}}) - g};
    }));
  };
  EXPECT_THAT(grad(sum_differences)(x).to_vector<float>(), ElementsAre(-1, 0, 0));
  const auto wrong_gradient_shape = [](const Array& y) {
    return sum(with_gradient(compute_differences(y), {y},
                             [](const Array&, const Array&) { return Arrays{ones({2})}; }));
  };
  EXPECT_THAT([&] { grad(wrong_gradient_shape)(x); }, fails_with<ValueError>("(2,)"));
}

TEST(CustomKernel, ReportsInvalidKernels) {
  const auto expect_error = [](const std::string& message, const CustomKernel::Body& body,
                               int thread_count = 64) {
    EXPECT_THAT([&] { run_kernel(body, thread_count); }, fails_with<Error>(message));
  };
  expect_error("may differ between threads",
               [](In, Out) { when(thread_index() < 3, lang::barrier); });
  expect_error("may differ between threads", [](In, Out) {
    lang::Var<U32> count(0);
    lang::repeat_until([&] {
      lang::barrier();
      when(thread_index() == 0, [&] { count = *count + 1; });
      return *count > 5;
    });
  });
  expect_error("bytes of workgroup memory",
               [](In, Out) { lang::Shared(Type::F32, 1 << 20).store(0, {F32(1)}); });
  expect_error("outside the scope", [](In in, Out out) {
    F32 inner = 0;
    when(thread_index() == 0, [&] { inner = F32(in[0][0]); });
    out[0].store(0, inner);
  });
  expect_error("outside the scope", [](In in, Out out) {
    const F32 outer(in[0][0]);
    out[0].store(0, lang::function("captures", [&](F32 x) { return x + outer; }, F32(1)));
  });
  expect_error("break and return are not allowed", [](In, Out) {
    for ([[maybe_unused]] const U32 i : lang::range(0, thread_index())) break;
  });
  expect_error("I32 is used as F32", [](In, Out out) { out[0].store(0, I32(1)); });
  expect_error("], got 5000", [](In, Out) {}, 5000);
}

}  // namespace
}  // namespace treadle::tests
