// Pipelines and launches: kernels bound to one target's source code, but not yet to buffers.
#pragma once

#include <atomic>
#include <mutex>

#include "runtime/backend.h"

namespace treadle::runtime {

// A kernel, its generated source and, after first use, its compiled program.
struct Pipeline {
  const lang::Kernel kernel;
  const std::string source;
  std::unique_ptr<Program> program{};  // immutable once `is_compiled` is set
  std::atomic<bool> is_compiled = program != nullptr;
  std::mutex compile_mutex{};
  bool has_launched = false;  // guarded by the context's lock
};

// One buffer argument of a launch. `Id` is a slot, or during planning a value of the graph.
template <class Id>
struct BasicBufferArgument {
  Id id;
  bool is_written;
  BufferRange range{};
};

// A pipeline and its arguments. Buffers, and parameters that have a slot, are resolved at dispatch.
template <class Id>
struct BasicLaunch {
  PipelinePtr pipeline;
  std::vector<BasicBufferArgument<Id>> buffers;  // in the order of the kernel's buffer declarations
  std::vector<lang::Parameter> parameters;
  int64_t workgroup_count;
  KernelCost cost;

  // Returns this launch with each buffer argument replaced by `convert(argument)`.
  template <class NewId>
  BasicLaunch<NewId> rebind(const auto& convert) const {
    BasicLaunch<NewId> result{pipeline, {}, parameters, workgroup_count, cost};
    result.buffers.reserve(buffers.size());
    for (const BasicBufferArgument<Id>& argument : buffers)
      result.buffers.push_back(convert(argument));
    return result;
  }
};

using BufferArgument = BasicBufferArgument<int>;
using Launch = BasicLaunch<int>;

}  // namespace treadle::runtime
