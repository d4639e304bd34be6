// The C++ export API. The tests in tests/python execute exported plans.
#include "helpers.h"
#include "treadle/kernel.h"

namespace treadle::tests {
namespace {

using lang::I32;
using testing::HasSubstr;
using In = const CustomKernel::Inputs&;
using Out = const CustomKernel::Outputs&;

Export export_kernel(const CustomKernel::Body& body, const ExportOptions& options,
                     int thread_count = 64) {
  const CustomKernel kernel("my kernel", body);
  const auto f = [&](const Arrays& x) {
    return Outputs{kernel(x, {{{64}, int32}}, {1, thread_count, true})};
  };
  return make_export(f, {zeros({64}, {int32})}, options);
}

void compute_modulo_three(In in, Out out) {
  out[0].store(lang::thread_index(), I32(in[0][lang::thread_index()]) % 3);
}

TEST(Export, IncludesCustomKernel) {
  // Neither Vulkan nor Metal defines the remainder of a negative number.
  EXPECT_THAT(export_kernel(compute_modulo_three, {}).kernels.at("00_my_kernel.wgsl"),
              HasSubstr(" / (3i) * (3i)"));
  const std::string metal =
      export_kernel(compute_modulo_three, {"msl"}).kernels.at("00_my_kernel.metal");
  EXPECT_THAT(metal, HasSubstr("kernel void treadle_00_my_kernel("));
  EXPECT_THAT(metal, HasSubstr(" / (3) * (3))"));
}

TEST(Export, RejectsKernelExceedingTargetLimits) {
  if (default_device().capabilities().max_workgroup_size < 512) GTEST_SKIP();
  EXPECT_THAT([] { export_kernel(compute_modulo_three, {}, 512); }, fails_with<ValueError>("512"));
  EXPECT_THAT(
      export_kernel(compute_modulo_three, {.limits = {.max_workgroup_size = 512}}, 512).plan,
      HasSubstr("\"max_workgroup_size\":512"));
}

TEST(Export, RejectsDuplicateWeightNames) {
  const nn::NamedVariables names{{"w", Variable(1)}, {"w", Variable(2)}};
  EXPECT_THAT([&] { export_kernel(compute_modulo_three, {.names = names}); },
              fails_with<ValueError>("two weights"));
}

}  // namespace
}  // namespace treadle::tests
