#include "runtime/dispatcher.h"

#include <ranges>
#include <utility>

namespace treadle::runtime {

namespace {

template <class Item>
std::span<Item> take_prefix(std::span<Item>& items, size_t count) {
  return std::exchange(items, items.subspan(count)).first(count);
}

}  // namespace

void Dispatcher::dispatch(Backend& backend, std::span<const Launch> launches,
                          std::span<const BufferPtr> buffers, std::span<const uint64_t> scalars,
                          const IndexCheckOptions& checks, const DeviceErrorFlags& error_flags) {
  const std::array lists{launches, checks.rollback_launches};
  bindings_.clear();
  parameter_words_.clear();
  for (const Launch& launch : std::views::join(lists)) {
    for (const auto& [slot, is_written, range] : launch.buffers)
      bindings_.push_back(
          {slot == error_flag_slot ? &error_flags.get_memory() : &buffers[slot]->get_memory(),
           range});
    for (const lang::Parameter& parameter : launch.parameters) {
      const int slot = parameter.slot;
      parameter_words_.push_back(
          slot == error_flag_slot
              ? checks.first_flag + parameter.bits
              : (slot < 0 ? parameter.bits : parameter.extract_word(scalars[slot])));
    }
  }
  commands_.clear();
  std::span<const Binding> bindings = bindings_;
  std::span<const uint32_t> parameter_words = parameter_words_;
  for (const Launch& launch : std::views::join(lists)) {
    commands_.push_back({launch.pipeline->program.get(),
                         take_prefix(bindings, launch.buffers.size()),
                         take_prefix(parameter_words, launch.parameters.size()),
                         launch.workgroup_count, launch.cost});
  }
  backend.launch(commands_);
}

}  // namespace treadle::runtime
