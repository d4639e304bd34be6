// A compiled C++ function that reads or writes a captured Array gives the uncompiled results.
#include "helpers.h"

namespace treadle::tests {
namespace {

using testing::ElementsAre;

TEST(CapturedArrays, AppendsAreNotLost) {
  Array cache = zeros({0});
  const auto append = compile([&](const Array& x) {
    cache = concat({cache, x});
    return sum(cache);
  });
  std::vector<int> sums;
  for (int i = 0; i < 3; ++i) sums.push_back(append(ones({1})).item<int>());
  EXPECT_THAT(sums, ElementsAre(1, 2, 3));
  EXPECT_EQ(cache.shape(), Shape{3});
}

TEST(CapturedArrays, WritesToArraysAndVariablesBothApply) {
  Array counts = zeros({2});
  Arrays history;
  const Variable total(zeros({}));
  const auto step = compile([&](const Array& x) {
    counts.set({1}, counts[1] + 1);
    total.set(total.get() + x);
    history.push_back(total.get() * 10);
  });
  for (const float x : {1.0F, 2.0F, 3.0F}) step(full({}, x));
  EXPECT_THAT(counts.to_vector<int>(), ElementsAre(0, 3));
  EXPECT_EQ(total.get().item<int>(), 6);
  EXPECT_THAT(stack(history).to_vector<int>(), ElementsAre(10, 30, 60));
}

TEST(CapturedArrays, LazyInitializationIsCompiledFromTheSecondCall) {
  std::optional<Array> table;
  int trace_count = 0;
  const auto scale = compile([&](const Array& x) {
    ++trace_count;
    if (!table) table = full({2}, 3.0F);
    return x * *table;
  });
  for (int i = 0; i < 4; ++i) EXPECT_THAT(scale(ones({2})).to_vector<int>(), ElementsAre(3, 3));
  EXPECT_EQ(trace_count, 2);
}

TEST(CapturedArrays, ReassignmentBetweenCallsIsSeen) {
  const Array initial = asarray({1.0, 2.0});
  Array weight = initial;
  int trace_count = 0;
  const auto scale = compile([&](const Array& x) {
    ++trace_count;
    Array local = weight;
    local = local * x;
    return local;
  });
  EXPECT_THAT(scale(ones({2})).to_vector<int>(), ElementsAre(1, 2));
  EXPECT_EQ(weight[1].item<int>(), 2);
  EXPECT_THAT(scale(ones({2})).to_vector<int>(), ElementsAre(1, 2));
  EXPECT_EQ(trace_count, 1);
  weight = weight * 10;
  EXPECT_THAT(scale(ones({2})).to_vector<int>(), ElementsAre(10, 20));
  weight.set({0}, 7);
  EXPECT_THAT(scale(ones({2})).to_vector<int>(), ElementsAre(7, 20));
}

TEST(CapturedArrays, ReassignmentIsSeenWhileCopiesSurvive) {
  Array front = full({}, 1.0F);
  Array back = full({}, 2.0F);
  const auto subtract = compile([&](const Array& x) { return x + front - back; });
  EXPECT_EQ(subtract(zeros({})).item<int>(), -1);
  std::swap(front, back);
  EXPECT_EQ(subtract(zeros({})).item<int>(), 1);
  Arrays history{front};
  front = front * 5;
  EXPECT_EQ(subtract(zeros({})).item<int>(), 9);
}

TEST(CapturedArrays, CapturedArgumentIsNotTracedOnEveryCall) {
  const Array weight = full({}, 3.0F);
  int trace_count = 0;
  const auto scale = compile([&](const Array& x) { return ++trace_count, x * weight; });
  for (int i = 0; i < 5; ++i) EXPECT_EQ(scale(weight).item<int>(), 9);
  EXPECT_LE(trace_count, 2);
}

TEST(CapturedArrays, OneFunctionReadsWhatAnotherStores) {
  Array cache = zeros({0});
  const auto append = compile([&](const Array& x) { cache = concat({cache, x}); });
  const auto read = compile([&] { return sum(cache); });
  for (int i = 1; i <= 3; ++i) {
    append(ones({1}));
    EXPECT_EQ(read().item<int>(), i);
  }
}

TEST(CapturedArrays, ErrorInVariableAssignmentKeepsPreviousValue) {
  const Array table = asarray({5.0, 6.0});
  const Variable state(zeros({1}));
  state.set(take(table, asarray({1})));
  state.set(take(table, asarray({2})));
  EXPECT_THAT([&] { return state.get().item(); }, fails_with<IndexError>("take: "));
  EXPECT_EQ(state.get().item<int>(), 6);
}

}  // namespace
}  // namespace treadle::tests
