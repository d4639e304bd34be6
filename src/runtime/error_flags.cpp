#include "runtime/error_flags.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/check.h"

namespace treadle::runtime {
namespace {

constexpr size_t flag_count = 16384;
constexpr size_t max_pending_status_count = 4 * flag_count;

void clear_flags(Backend& backend, Memory& flag_memory) {
  backend.upload(flag_memory, 0, std::vector<std::byte>(4 * flag_count));
}

}  // namespace

uint32_t DeviceErrorFlags::acquire_flags(Backend& backend,
                                         std::span<const std::string_view> op_names) {
  if (!flag_memory_) {
    std::unique_ptr<Memory> flag_memory = backend.allocate(4 * flag_count);
    clear_flags(backend, *flag_memory);
    flag_memory_ = std::move(flag_memory);
  }
  if (checks_.size() + op_names.size() > flag_count ||
      pending_statuses_.size() >= max_pending_status_count)
    resolve_statuses(backend);
  const auto first_flag = static_cast<uint32_t>(checks_.size());
  for (const std::string_view op_name : op_names) checks_.emplace_back(op_name, first_flag);
  return first_flag;
}

std::shared_ptr<BoundsCheckStatus> DeviceErrorFlags::add_status(BoundsCheckStatus status) {
  std::vector<uint32_t>& flags = status.flags = status.own_flags;
  for (const BoundsCheckStatusPtr& dependency : status.dependencies) {
    flags.insert(flags.end(), dependency->flags.begin(), dependency->flags.end());
    status.has_too_many_flags = status.has_too_many_flags || dependency->has_too_many_flags;
    if (!status.failure) status.failure = dependency->failure;
  }
  std::ranges::sort(flags);
  flags.erase(std::unique(flags.begin(), flags.end()), flags.end());
  if (status.has_too_many_flags || flags.size() > max_rollback_flag_count) {
    status.has_too_many_flags = true;
    flags = {};
  }
  status.update_is_unchecked();
  return pending_statuses_.emplace_back(std::make_shared<BoundsCheckStatus>(std::move(status)));
}

void DeviceErrorFlags::resolve_statuses(Backend& backend) {
  std::vector<uint32_t> flags(checks_.size());
  if (!flags.empty()) backend.download(*flag_memory_, 0, std::as_writable_bytes(std::span(flags)));
  if (std::ranges::any_of(flags, std::identity{})) clear_flags(backend, *flag_memory_);

  std::map<std::pair<std::string_view, uint32_t>, std::shared_ptr<FailedCheck>> failures;
  for (const std::shared_ptr<BoundsCheckStatus>& status : pending_statuses_) {
    for (const uint32_t flag : std::exchange(status->own_flags, {})) {
      if (flags[flag] == 0 || status->failure) continue;
      std::shared_ptr<FailedCheck>& failure = failures[checks_[flag]];
      if (!failure) failure = std::make_shared<FailedCheck>(checks_[flag].first);
      status->failure = failure;
    }
    for (const BoundsCheckStatusPtr& dependency : std::exchange(status->dependencies, {})) {
      if (dependency->failure) status->failure = dependency->failure;  // the earlier cause
      if (dependency->has_unreported_skip()) status->skipped_update = dependency->skipped_update;
    }
    if (status->has_rollback && status->failure) {
      if (!status->failure->is_reported) status->skipped_update = status->failure;
      status->failure = nullptr;
    }
    status->is_pending = status->has_too_many_flags = false;
    status->flags = {};
    status->update_is_unchecked();
  }
  pending_statuses_.clear();
  checks_.clear();
}

void DeviceErrorFlags::check_status(Backend& backend, const BoundsCheckStatus& status) {
  if (status.is_pending) resolve_statuses(backend);
  if (status.failure) {
    status.failure->is_reported = true;
    throw_error<IndexError>("{}: an index is out of range, and this array was computed from it",
                            status.failure->op_name);
  }
  if (status.has_unreported_skip()) {
    status.skipped_update->is_reported = true;
    throw_error<IndexError>(
        "{}: an index was out of range in an earlier step, whose update of the state was skipped. "
        "The state is valid, and this array can be read again",
        status.skipped_update->op_name);
  }
}

}  // namespace treadle::runtime
