#include "compiler/buffer_assignment.h"

#include <map>

namespace treadle::graph {

void assign_buffers(Plan& plan, std::span<const ValueLaunch> launches,
                    const ValueMap<int64_t>& byte_counts) {
  constexpr int unassigned = -1;
  ValueMap<int> slots{std::vector(byte_counts.size(), unassigned)};
  int slot_count = 0;
  for (const int id : plan.inputs) slots[ValueId{id}] = slot_count++;
  for (const int id : plan.outputs) {
    slots[ValueId{id}] = slot_count++;
    plan.byte_counts.push_back(byte_counts[ValueId{id}]);
  }
  const auto is_unassigned = [&](ValueId id) {
    return id != ValueId::ErrorFlags && slots[id] == unassigned;
  };
  const auto get_slot_bytes = [&](int slot) -> int64_t& {
    return plan.byte_counts[slot - plan.inputs.size()];
  };

  ValueMap<const ValueLaunch*> last_uses{std::vector<const ValueLaunch*>(byte_counts.size())};
  for (const ValueLaunch& launch : launches) {
    for (const ValueArgument& argument : launch.buffers) {
      if (is_unassigned(argument.id)) last_uses[argument.id] = &launch;
    }
  }

  std::multimap<int64_t, int> free_slots;  // by byte count
  // Takes the smallest free buffer that is large enough, or else grows the largest.
  const auto allocate_slot = [&](int64_t byte_count) {
    if (free_slots.empty()) {
      plan.byte_counts.push_back(byte_count);
      return slot_count++;
    }
    const auto found = free_slots.lower_bound(byte_count);
    const int slot =
        free_slots.extract(found == free_slots.end() ? std::prev(found) : found).mapped();
    get_slot_bytes(slot) = std::max(get_slot_bytes(slot), byte_count);
    return slot;
  };
  for (const ValueLaunch& launch : launches) {
    for (const ValueArgument& argument : launch.buffers) {
      if (is_unassigned(argument.id)) slots[argument.id] = allocate_slot(byte_counts[argument.id]);
    }
    plan.launches.push_back(
        launch.rebind<int>([&](const ValueArgument& argument) -> runtime::BufferArgument {
          const auto& [id, is_written, range] = argument;
          if (id == ValueId::ErrorFlags) return {runtime::error_flag_slot, is_written, range};
          if (last_uses[id] == &launch) {
            free_slots.emplace(get_slot_bytes(slots[id]), slots[id]);
            last_uses[id] = nullptr;
          }
          return {slots[id], is_written, range};
        }));
  }
}

}  // namespace treadle::graph
