#include "kernels/core/workgroup.h"

#include <utility>

#include "treadle/lang/control.h"
#include "treadle/lang/memory.h"

namespace treadle::kernels {

using namespace lang;

namespace {

// Exchanges values between the threads of a workgroup through shared memory.
class SharedExchange {
 public:
  explicit SharedExchange(const Values& values) {
    for (const Value value : values) arrays_.emplace_back(value.get_type(), workgroup_size());
  }

  void store(const Values& values) const {
    for (size_t i = 0; i < values.size(); ++i) arrays_[i].store(thread_index(), {values[i]});
    barrier();
  }

  Values load(U32 thread) const {
    Values values;
    for (const Shared& array : arrays_) values.push_back(array.load(thread)[0]);
    return values;
  }

 private:
  std::vector<Shared> arrays_;
};

uint32_t get_lowest_bit(uint32_t bits) { return bits & -bits; }

}  // namespace

Values all_reduce(Values values, const CombineFunction& combine, uint32_t thread_mask) {
  for (; thread_mask != 0 && std::cmp_less(get_lowest_bit(thread_mask), target().subgroup_size);
       thread_mask -= get_lowest_bit(thread_mask)) {
    Values partner_values;
    for (const Value value : values)
      partner_values.push_back(shuffle_xor(value, static_cast<int>(get_lowest_bit(thread_mask))));
    values = combine(values, partner_values);
  }

  const SharedExchange exchange(values);
  while (thread_mask != 0) {
    // Reduce over up to 8 threads per round: shared-memory loads are cheaper than barriers.
    std::vector<uint32_t> offsets{0};
    for (; thread_mask != 0 && offsets.size() < 8; thread_mask -= get_lowest_bit(thread_mask)) {
      for (size_t i = 0, count = offsets.size(); i < count; ++i)
        offsets.push_back(offsets[i] + get_lowest_bit(thread_mask));
    }
    exchange.store(values);
    std::vector<Values> partner_values;
    for (const uint32_t offset : offsets)
      partner_values.push_back(exchange.load((thread_index() & ~offsets.back()) + offset));
    barrier();
    values = reduce_tree<Values>(partner_values, combine);
  }
  return values;
}

CombineFunction make_componentwise_combine(const std::function<Value(Value, Value)>& combine) {
  return [=](const Values& a, const Values& b) {
    Values combined;
    for (size_t i = 0; i < a.size(); ++i) combined.push_back(combine(a[i], b[i]));
    return combined;
  };
}

Value add_values(Value a, Value b) { return emit(Op::Add, a.get_type(), a, b); }

Value exclusive_sum(Value value, int thread_count) {
  // Butterfly scan: each step doubles the block of threads over which `value` is the sum.
  const SharedExchange exchange({value});
  Value prefix_sum = make_constant(value.get_type(), 0);
  for (int bit = 1; bit < thread_count; bit *= 2) {
    const Value partner_value = [&] {
      if (bit < target().subgroup_size) return shuffle_xor(value, bit);
      exchange.store({value});
      const Value loaded = exchange.load(thread_index() ^ bit)[0];
      barrier();
      return loaded;
    }();
    prefix_sum =
        select((thread_index() & bit) != 0, add_values(partner_value, prefix_sum), prefix_sum);
    value = add_values(value, partner_value);
  }
  return prefix_sum;
}

}  // namespace treadle::kernels
