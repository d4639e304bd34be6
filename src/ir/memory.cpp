#include "treadle/lang/memory.h"

#include "base/check.h"
#include "treadle/lang/control.h"

namespace treadle::lang {

namespace {

// Declares 64-bit elements as vectors of two or four words.
BufferDecl lower_to_words(BufferDecl buffer) {
  if (!is_64_bit(buffer.type)) return buffer;
  if (buffer.width == 4) buffer.length = std::min(buffer.length, INT32_MAX / 2) * 2;
  buffer.width = buffer.width == 1 ? 2 : 4;
  buffer.type = Type::U32;
  return buffer;
}

}  // namespace

Pointer::Pointer(const BufferDecl& buffer)
    : type_(buffer.type),
      width_(buffer.width),
      buffer_(lower_to_words(buffer)),
      buffer_index_(Builder::get_current().add_buffer(buffer_)) {}

Pointer Pointer::make_input(int slot, Type type, int width) {
  return Pointer({AddressSpace::Input, type, width, 0, slot});
}

Pointer Pointer::make_output(int slot, Type type, int width) {
  return Pointer({AddressSpace::Output, type, width, 0, slot});
}

Values Pointer::load(U32 index) const {
  if (!is_64_bit(type_)) return load_vector(index);
  Values components;
  for (int vector = 0; vector < get_vectors_per_element(); ++vector) {
    const Values words = load_vector(index * get_vectors_per_element() + vector);
    for (size_t i = 0; i < words.size(); i += 2)
      components.push_back(emit(Op::Join, type_, words[i], words[i + 1]));
  }
  return components;
}

Values Pointer::load_vector(U32 index) const {
  Builder& builder = Builder::get_current();
  const Op op = buffer_.address_space == AddressSpace::Input ? Op::LoadInput : Op::Load;
  const Id element =
      builder.emit(op, buffer_.type, {clamp_index(index)}, buffer_index_, buffer_.width);
  if (buffer_.width == 1) return {Value(element)};
  Values components;
  for (int i = 0; i < buffer_.width; ++i)
    components.emplace_back(builder.emit(Op::Component, buffer_.type, {element}, i));
  return components;
}

void Pointer::store(U32 index, const Values& components) const {
  if (std::ssize(components) != width_) {
    throw_error("kernel: the number of stored values ({}) must equal the element width ({})",
                components.size(), width_);
  }
  if (!is_64_bit(type_)) return store_vector(index, components);
  Values words;
  for (const Value component : components) {
    check_type(component, type_);
    words.insert(words.end(), {get_low_word(component), get_high_word(component)});
  }
  for (int vector = 0; vector < get_vectors_per_element(); ++vector) {
    const auto first = words.begin() + int64_t{vector} * buffer_.width;
    store_vector(index * get_vectors_per_element() + vector, {first, first + buffer_.width});
  }
}

void Pointer::store_vector(U32 index, const Values& components) const {
  std::vector<Id> ids;
  for (Value component : components) {
    if (is_storage_only(buffer_.type)) {
      check_type(component, buffer_.type == Type::F16 ? Type::F32 : Type::U32);
      component = emit(Op::Convert, buffer_.type, component);
    }
    ids.push_back(coerce_to_type(component, buffer_.type).get_id());
  }
  const Id element = buffer_.width == 1 ? ids[0]
                                        : Builder::get_current().emit(Op::Vector, buffer_.type, ids,
                                                                      0, buffer_.width);
  emit_write(Op::Store, {clamp_index(index), element});
}

void Pointer::store_component(U32 index, U32 component, Value value) const {
  check_type(value, type_);
  if (width_ == 1) throw_error("store_component: the element width must be 2 or 4, got 1");
  if (Builder::get_current().has_safety_checks()) component = component % width_;
  if (!is_64_bit(type_)) {
    emit_write(Op::Store, {clamp_index(index), value.get_id(), component.get_id()});
    return;
  }
  const Id vector = clamp_index(index * get_vectors_per_element() + component / 2);
  const U32 first_word = component % 2 * 2;
  emit_write(Op::Store, {vector, get_low_word(value).get_id(), first_word.get_id()});
  emit_write(Op::Store, {vector, get_high_word(value).get_id(), (first_word + 1).get_id()});
}

void Pointer::atomic_and(U32 index, U32 mask) const {
  emit_write(Op::AtomicAnd, {clamp_index(index), mask.get_id()});
}

void Pointer::atomic_or(U32 index, U32 mask) const {
  emit_write(Op::AtomicOr, {clamp_index(index), mask.get_id()});
}

void Pointer::atomic_max(U32 index, U32 value) const {
  emit_write(Op::AtomicMax, {clamp_index(index), value.get_id()});
}

void Pointer::atomic_add(U32 index, U32 value) const {
  emit_write(Op::AtomicAdd, {clamp_index(index), value.get_id()});
}

void Pointer::atomic_add(U32 index, F32 value) const {
  if (target().has_float_atomics) {
    emit_write(Op::AtomicAdd, {clamp_index(index), value.get_id()});
    return;
  }
  const auto exchange = [&](Value word) {
    return bitcast<F32>(
        Value(emit_write(Op::AtomicExchange, {clamp_index(index), bitcast<U32>(word).get_id()})));
  };
  // WGSL has no float atomics. A thread exchanges the sum with zero, adds its term and exchanges it
  // back, then repeats with any value that another thread stored in between. Contending threads
  // thus combine their terms, whereas with compare-and-swap all but one would retry.
  Var<F32> pending_addend(value);
  repeat_until([&] {
    const F32 sum = exchange(U32(0)) + *pending_addend;
    pending_addend = exchange(sum);
    return bitcast<U32>(*pending_addend) == 0;
  });
}

Id Pointer::clamp_index(U32 index) const {
  const bool should_clamp =
      buffer_.address_space == AddressSpace::Shared && Builder::get_current().has_safety_checks();
  return (should_clamp ? min(index, buffer_.length - 1) : index).get_id();
}

Id Pointer::emit_write(Op op, std::initializer_list<Id> operands) const {
  if (buffer_.address_space == AddressSpace::Input)
    throw_error("kernel: cannot write to an input buffer");
  return Builder::get_current().emit(op, buffer_.type, operands, buffer_index_);
}

Shared::Shared(Type type, int length, int width)
    : Pointer({AddressSpace::Shared, type, width, length}) {
  if (type == Type::Bool || is_storage_only(type))
    throw_error("kernel: the type of a shared array must be a 32-bit or 64-bit number");
  if (width != 1 && width != 2 && width != 4)
    throw_error("kernel: the width of a shared array must be 1, 2 or 4, got {}", width);
  if (length < 1 || length > 1 << 24)
    throw_error("kernel: the length of a shared array must be from 1 to 2^24, got {}", length);
}

}  // namespace treadle::lang
