// The kernel language and WGSL code generation, without a device.
#include "codegen/wgsl.h"
#include "helpers.h"
#include "treadle/lang/control.h"
#include "treadle/lang/memory.h"

namespace treadle::lang {
namespace {

using testing::HasSubstr;
using testing::Not;
using tests::fails_with;

std::string generate_wgsl(const Body& body, const codegen::WgslOptions& options = {},
                          const std::string& name = "test") {
  return codegen::generate_wgsl(Builder::build_kernel(name, 64, {}, body), options);
}

void store_output(Value value) {
  Pointer::make_output(0, value.get_type()).store(thread_index(), {value});
}

TEST(Language, FoldsIntegersAndEliminatesCommonSubexpressions) {
  const std::string source = generate_wgsl([] {
    const auto load = [] {
      return F32(
          Pointer::make_input(1, Type::F32).load(thread_index() * 1 + (U32(6) - 2) * 2 + 1)[0]);
    };
    store_output(load() * load());
  });
  EXPECT_THAT(source, HasSubstr("let v0 = input0[thread_index + 9u];"));
  EXPECT_THAT(source, HasSubstr("= v0 * v0;"));
}

TEST(Language, EliminatesDeadCode) {
  const std::string source = generate_wgsl([] {
    Pointer::make_input(1, Type::F32).load(add_size_argument(7));
    store_output(U32(1));
  });
  EXPECT_THAT(source, Not(HasSubstr("input")));
  EXPECT_THAT(source, Not(HasSubstr("Launch")));
}

TEST(Language, SourceIsIndependentOfSizeArguments) {
  EXPECT_EQ(generate_wgsl([] { store_output(add_size_argument(3)); }),
            generate_wgsl([] { store_output(add_size_argument(1000)); }));
}

TEST(Language, VariableReadsKeepProgramOrder) {
  const std::string source = generate_wgsl([] {
    Var<U32> count(1);
    const U32 before = *count;
    count = 5;
    store_output(before);
  });
  EXPECT_THAT(source, HasSubstr("let v1 = r0;\n  r0 = 5u;"));
}

TEST(Language, IdentifiersDoNotShadowTypeNames) {
  const std::string source = generate_wgsl([] {
    for (int loop = 0; loop < 40; ++loop) {
      for (const U32 step : range(0, add_size_argument(3))) store_output(step);
    }
  });
  for (const char* type : {"i32", "u32", "f32", "f16"})
    EXPECT_THAT(source, Not(HasSubstr(std::string("var ") + type)));
}

TEST(Language, RejectsOutOfScopeValue) {
  const auto leak = [] {
    U32 inner = 0;
    when(thread_index() < 3, [&] { inner = thread_index() * 3; });
    store_output(inner);
  };
  EXPECT_THAT([&] { generate_wgsl(leak); }, fails_with<ValueError>("outside the scope"));
  EXPECT_THAT([] { generate_wgsl([] { store_output(F32(Value(thread_index()))); }); },
              fails_with<TypeError>("U32 is used as F32"));
}

TEST(Wgsl, EmitsComponentStoresOnlyIfRaceFree) {
  const auto body = [] {
    const Shared tile(Type::F32, 16, 4);
    tile.store_component(thread_index() / 4, thread_index() % 4, F32(1));
    barrier();
    store_output(tile.load(0)[1]);
  };
  EXPECT_THAT(generate_wgsl(body), HasSubstr("array<f32, 64>"));
  EXPECT_THAT(generate_wgsl(body, {.supports_component_stores = true}),
              HasSubstr("array<vec4<f32>, 16>"));
}

TEST(Wgsl, SanitizesKernelNameInComment) {
  EXPECT_THAT(generate_wgsl([] { store_output(U32(1)); }, {}, "a\nfn b() {}"),
              HasSubstr("// a_fn_b_____\n"));
}

}  // namespace
}  // namespace treadle::lang
