// Horizontal fusion. A small launch leaves most of a GPU idle and still costs microseconds, so
// independent ones become one kernel, in which each has its own range of workgroups.
#pragma once

#include "compiler/value.h"
#include "runtime/pipeline_cache.h"

namespace treadle::graph {

std::vector<ValueLaunch> fuse_horizontally(const codegen::TargetDescription& target,
                                           runtime::PipelineCache& pipelines,
                                           std::vector<ValueLaunch> launches, size_t value_count);

}  // namespace treadle::graph
