// The export targets: the languages that `export` generates, and their default device limits.
#pragma once

#include "codegen/target.h"
#include "treadle/export.h"

namespace treadle::trace {

struct ExportTarget {
  std::string_view name, extension;
  Capabilities default_capabilities;
  codegen::TargetDescription (*describe)(const Capabilities&);
  std::string (*generate_source)(const lang::Kernel&);
  std::string (*get_entry_name)(const lang::Kernel&);
};

const ExportTarget& get_export_target(std::string_view name);

// Throws ValueError if one of `limits` is outside the range that `target` supports.
codegen::TargetDescription describe_export_target(const ExportTarget& target,
                                                  const ExportLimits& limits);

}  // namespace treadle::trace
