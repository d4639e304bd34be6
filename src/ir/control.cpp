#include "treadle/lang/control.h"

#include <bit>

#include "base/check.h"

namespace treadle::lang {
namespace {

std::optional<uint32_t> get_constant_bits(Value value) {
  return Builder::get_current().get_constant_bits(value.get_id());
}

void emit_marker(Op op) { emit(op, Type::U32); }

}  // namespace

Value shuffle_xor(Value value, int mask) {
  if (mask < 1 || mask >= target().subgroup_size) {
    throw_error("shuffle_xor: mask ({}) must be at least 1 and below the subgroup size ({})", mask,
                target().subgroup_size);
  }
  const auto group_size = static_cast<int>(2 * std::bit_floor(static_cast<unsigned>(mask)));
  if (Builder::get_current().has_safety_checks() && workgroup_size() % group_size != 0) {
    throw_error("shuffle_xor: with mask {}, the workgroup size ({}) must be a multiple of {}", mask,
                workgroup_size(), group_size);
  }
  if (value.get_type() == Type::Bool) return U32(shuffle_xor(convert<U32>(value), mask)) != 0;
  return Value(
      Builder::get_current().emit(Op::ShuffleXor, value.get_type(), {value.get_id()}, mask));
}

Vars::Vars(const Values& initial) {
  for (const Value value : initial) variables_.emplace_back(value);
}

Vars::Vars(Value array) {
  const uint32_t length = Builder::get_current()[array.get_id()].width;
  for (uint32_t i = 0; i < length; ++i) variables_.push_back({array, i});
}

Values Vars::operator*() const {
  Values values;
  for (const Var<Value>& variable : variables_) values.push_back(*variable);
  return values;
}

Vars& Vars::operator=(const Values& values) {
  for (size_t i = 0; i < size(); ++i) variables_[i] = values.at(i);
  return *this;
}

void when(const Bool& condition, const Body& then, const Body& otherwise) {
  if (const auto constant_condition = get_constant_bits(condition)) {
    if (const Body& taken = *constant_condition != 0 ? then : otherwise) taken();
    return;
  }
  emit(Op::If, Type::U32, condition);
  then();
  if (otherwise) {
    emit_marker(Op::Else);
    otherwise();
  }
  emit_marker(Op::End);
}

void repeat_until(const std::function<Bool()>& step) {
  emit_marker(Op::Loop);
  when(step(), [] { emit_marker(Op::Break); });
  emit_marker(Op::End);
}

Range::Iterator Range::begin() const {
  Iterator iterator;
  const std::optional<uint32_t> has_iterations = get_constant_bits(first_ < last_);
  if (has_iterations == 0U) return iterator;
  iterator.is_loop_ = !has_iterations || get_constant_bits(first_ + step_ < last_) != 0U;
  iterator.index_ =
      iterator.is_loop_ ? U32(emit(Op::For, Type::U32, first_, last_, step_)) : first_;
  return iterator;
}

void Range::Iterator::operator++() {
  if (is_loop_) emit_marker(Op::End);
  index_.reset();
}

}  // namespace treadle::lang
