// Seeds the generator before each test, so that its inputs do not depend on the process or on the
// tests that ran earlier.
#include "helpers.h"

namespace treadle::tests {
namespace {

class SeedListener final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { random::seed(0); }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it must run before `main`
[[maybe_unused]] const bool is_listener_registered = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new SeedListener);  // which takes ownership
  return true;
}();

}  // namespace
}  // namespace treadle::tests
