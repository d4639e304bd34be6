#include "ir/inline_kernel.h"

#include <map>

namespace treadle::lang {
namespace {

struct KernelInliner {
  const Kernel& kernel;
  Id workgroup_id;
  std::vector<uint32_t> buffer_indices{};
  std::vector<Id> parameter_ids{};

  // Returns the Id of the return value if `code` is a function's body, and 0 otherwise.
  Id inline_code(const Code& code, std::span<const Id> arguments) const {
    Builder& builder = Builder::get_current();
    std::vector<Id> ids;
    for (Instruction instruction : code) {
      for (Id& operand : instruction.get_operands()) operand = ids[operand];
      const uint32_t n = instruction.immediate;
      switch (instruction.op) {
        case Op::Return: return instruction.operand_ids[0];
        case Op::Argument: ids.push_back(arguments[n]); break;
        case Op::Parameter: ids.push_back(parameter_ids[n]); break;
        case Op::WorkgroupIndex: ids.push_back(workgroup_id); break;
        case Op::Call: {
          const Function& callee = kernel.functions[n];
          const auto body = [&](std::span<const Id> callee_arguments) {
            return inline_code(callee.code, callee_arguments);
          };
          ids.push_back(builder.emit_call(callee.name, instruction.get_operands(), body));
          break;
        }
        default:
          ids.push_back(builder.emit(instruction.op, instruction.type, instruction.get_operands(),
                                     accesses_buffer(instruction.op) ? buffer_indices[n] : n,
                                     instruction.width));
      }
    }
    return 0;
  }
};

// The kernel's buffers. Each shared array's slot is its index among those of equal type and width.
std::vector<BufferDecl> alias_shared_memory(const Kernel& kernel) {
  std::vector<BufferDecl> buffers = kernel.buffers;
  std::map<std::pair<Type, int>, int> counts;
  for (BufferDecl& buffer : buffers) {
    if (buffer.address_space == AddressSpace::Shared)
      buffer.slot = counts[{buffer.type, buffer.width}]++;
  }
  return buffers;
}

}  // namespace

int get_aliased_shared_bytes(std::span<const Kernel* const> kernels) {
  std::map<std::tuple<Type, int, int>, int> max_bytes;
  for (const Kernel* kernel : kernels) {
    for (const BufferDecl& buffer : alias_shared_memory(*kernel)) {
      int& bytes = max_bytes[{buffer.type, buffer.width, buffer.slot}];
      bytes = std::max(bytes, buffer.get_shared_bytes());
    }
  }
  int total_bytes = 0;
  for (const auto& [key, bytes] : max_bytes) total_bytes += bytes;
  return total_bytes;
}

void inline_kernel(const Kernel& kernel, U32 workgroup_id, std::span<const int> buffer_slots,
                   std::span<const Parameter> parameters) {
  Builder& builder = Builder::get_current();
  KernelInliner inliner{kernel, workgroup_id.get_id()};
  auto next_slot = buffer_slots.begin();
  for (BufferDecl buffer : alias_shared_memory(kernel)) {
    if (buffer.address_space != AddressSpace::Shared) buffer.slot = *next_slot++;
    inliner.buffer_indices.push_back(builder.add_buffer(buffer));
  }
  for (const Parameter& parameter : parameters)
    inliner.parameter_ids.push_back(builder.add_parameter(parameter));
  inliner.inline_code(kernel.code, {});
}

}  // namespace treadle::lang
