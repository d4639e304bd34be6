#include "treadle/lang/ir.h"

#include <algorithm>

namespace treadle::lang {
namespace {

// Removes the items whose `keep_mask` entry is false. Returns the new index of each remaining item.
template <class Item>
std::vector<Id> compact_items(std::vector<Item>& items, const std::vector<bool>& keep_mask) {
  std::vector<Id> new_indices(items.size());
  std::vector<Item> remaining;
  for (size_t i = 0; i < items.size(); ++i) {
    new_indices[i] = static_cast<Id>(remaining.size());
    if (keep_mask[i]) remaining.push_back(std::move(items[i]));
  }
  items = std::move(remaining);
  return new_indices;
}

void remove_dead_instructions(Code& code) {
  std::vector<bool> live(code.size());
  for (size_t i = code.size(); i-- > 0;) {
    live[i] = live[i] || is_statement(code[i].op);
    if (!live[i]) continue;
    for (const Id operand : code[i].get_operands()) live[operand] = true;
  }
  const std::vector<Id> new_indices = compact_items(code, live);
  for (Instruction& instruction : code) {
    for (Id& operand : instruction.get_operands()) operand = new_indices[operand];
  }
}

// Removes the entries of `table` that no instruction references by its immediate.
template <class Item>
void remove_unreferenced(Kernel& kernel, std::vector<Item>& table, bool (*references_entry)(Op)) {
  const auto for_each_reference = [&](const auto& visit) {
    const auto scan = [&](Code& code) {
      for (Instruction& instruction : code) {
        if (references_entry(instruction.op)) visit(instruction.immediate);
      }
    };
    scan(kernel.code);
    for (Function& function : kernel.functions) scan(function.code);
  };
  std::vector<bool> is_referenced(table.size());
  for_each_reference([&](uint32_t entry) { is_referenced[entry] = true; });
  const std::vector<Id> new_indices = compact_items(table, is_referenced);
  for_each_reference([&](uint32_t& entry) { entry = new_indices[entry]; });
}

}  // namespace

int Kernel::get_binding_count() const {
  return static_cast<int>(std::ranges::count_if(buffers, [](const BufferDecl& buffer) {
    return buffer.address_space != AddressSpace::Shared;
  }));
}

int Kernel::get_shared_bytes() const {
  int bytes = 0;
  for (const BufferDecl& buffer : buffers) bytes += buffer.get_shared_bytes();
  return bytes;
}

void eliminate_dead_code(Kernel& kernel) {
  remove_dead_instructions(kernel.code);
  for (Function& function : kernel.functions) remove_dead_instructions(function.code);
  remove_unreferenced(kernel, kernel.buffers, accesses_buffer);
  remove_unreferenced(kernel, kernel.parameters, [](Op op) { return op == Op::Parameter; });
  remove_unreferenced(kernel, kernel.functions, [](Op op) { return op == Op::Call; });
}

}  // namespace treadle::lang
