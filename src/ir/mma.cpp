#include "ir/mma.h"

namespace treadle::lang {
namespace {

Id emit_instruction(Op op, std::initializer_list<Id> operands, uint32_t immediate = 0,
                    int width = 1) {
  return Builder::get_current().emit(op, Type::U32, operands, immediate, width);
}

Id make_vector(const Fragment& words) {
  return emit_instruction(
      Op::Vector, {words[0].get_id(), words[1].get_id(), words[2].get_id(), words[3].get_id()}, 0,
      4);
}

// Returns the low word of the `wgmma` matrix descriptor. The high word is a constant.
Id encode_descriptor(const SmemDescriptor& descriptor) {
  return (descriptor.start_address + (descriptor.block_stride << 16)).get_id();
}

}  // namespace

U32 truncate_to_bf16x2(F32 low, F32 high) {
  return U32(emit(Op::TruncateToBf16x2, Type::U32, low, high));
}

U32 get_shared_address(const Shared& memory) {
  return U32(Value(emit_instruction(Op::SharedAddress, {}, memory.get_buffer_index())));
}

void copy_async(U32 address, const Pointer& input, U32 index, U32 byte_count) {
  emit_instruction(Op::CopyAsync, {address.get_id(), index.get_id(), byte_count.get_id()},
                   input.get_buffer_index());
}

void commit_async_copies() { emit_instruction(Op::CommitCopies, {}); }
void wait_async_copies(int max_pending_groups) {
  emit_instruction(Op::WaitCopies, {}, max_pending_groups);
}

void store_half_vector(const Shared& memory, U32 index, U32 half_index,
                       const std::array<U32, 2>& words) {
  const Id pair = emit_instruction(Op::Vector, {words[0].get_id(), words[1].get_id()}, 0, 2);
  emit_instruction(Op::Store, {index.get_id(), pair, half_index.get_id()},
                   memory.get_buffer_index(), 2);
}

Fragment load_matrix(U32 address, bool transpose) {
  const Id words = emit_instruction(Op::LoadMatrix, {address.get_id()}, transpose ? 1 : 0, 4);
  const auto get_word = [&](uint32_t i) {
    return U32(Value(emit_instruction(Op::Component, {words}, i)));
  };
  return {get_word(0), get_word(1), get_word(2), get_word(3)};
}

Accumulator::Accumulator(int column_count)
    : array_(Builder::get_current().emit(Op::Declare, Type::F32, {}, 0, column_count / 2)),
      elements_(array_) {}

void Accumulator::emit_mma_sync(const Fragment& a, U32 b_low, U32 b_high, MmaConfig config) const {
  emit_instruction(Op::Mma, {array_.get_id(), make_vector(a), b_low.get_id(), b_high.get_id()},
                   std::bit_cast<uint32_t>(config));
}

void Accumulator::fence_wgmma() const { emit_instruction(Op::FenceWgmma, {array_.get_id()}); }

void Accumulator::issue_wgmma(const SmemDescriptor& a, const SmemDescriptor& b, MmaConfig config,
                              bool accumulate) const {
  emit_instruction(
      Op::Wgmma,
      {array_.get_id(), encode_descriptor(a), encode_descriptor(b), Bool(accumulate).get_id()},
      std::bit_cast<uint32_t>(config));
}

void Accumulator::issue_wgmma(const Fragment& a, const SmemDescriptor& b, MmaConfig config,
                              bool accumulate) const {
  emit_instruction(
      Op::Wgmma, {array_.get_id(), make_vector(a), encode_descriptor(b), Bool(accumulate).get_id()},
      std::bit_cast<uint32_t>(config));
}

void Accumulator::commit_wgmma() { emit_instruction(Op::CommitWgmma, {}); }
void Accumulator::wait_wgmma(int max_pending_groups) const {
  emit_instruction(Op::WaitWgmma, {array_.get_id()}, max_pending_groups);
}

}  // namespace treadle::lang
