#include "backends/cuda/launch_batch.h"

#include <algorithm>
#include <cstring>

namespace treadle::runtime::cuda {

void LaunchBatch::assign(std::span<const Command> commands) {
  launches_.clear();
  words_.clear();
  for (const Command& command : commands) {
    const size_t begin = words_.size();
    words_.push_back(command.workgroup_count);
    for (const auto& [memory, range] : command.buffers)
      words_.push_back(static_cast<const CudaMemory*>(memory)->address + range.offset);
    const size_t parameter_offset = words_.size();
    words_.resize(parameter_offset + command.parameters.size() / 2 + 1);
    std::ranges::copy(std::as_bytes(command.parameters),
                      reinterpret_cast<std::byte*>(&words_[parameter_offset]));
    launches_.push_back({static_cast<const CudaProgram*>(command.program), begin,
                         command.buffers.size(), words_.size()});
  }
}

Digest LaunchBatch::hash_programs() const {
  Hasher hasher;
  for (const PackedLaunch& packed : launches_) hasher.add(packed.program->id);
  return hasher.finish();
}

bool LaunchBatch::has_library_call() const {
  return std::ranges::any_of(
      launches_, [](const PackedLaunch& packed) { return packed.program->function == nullptr; });
}

bool LaunchBatch::has_different_arguments(size_t i, const LaunchBatch& other) const {
  const PackedLaunch& packed = launches_[i];
  return std::memcmp(&words_[packed.begin], &other.words_[packed.begin],
                     8 * (packed.end - packed.begin)) != 0;
}

LaunchDims LaunchBatch::get_launch_dims(const PackedLaunch& packed) const {
  return {{static_cast<unsigned>(words_[packed.begin]), 1, 1},
          {packed.program->thread_count, 1, 1},
          packed.program->shared_bytes};
}

// The last pointer is to the packed parameters. The driver ignores it if the kernel has none.
void** LaunchBatch::get_argument_pointers(const PackedLaunch& packed) {
  argument_pointers_.clear();
  for (size_t i = 0; i <= packed.buffer_count; ++i)
    argument_pointers_.push_back(&words_[packed.begin + 1 + i]);
  return argument_pointers_.data();
}

void LaunchBatch::launch(size_t i, RawStream stream) {
  constexpr LaunchAttribute programmatic_serialization{
      cu::launch_attribute_programmatic_stream_serialization, {1}};
  const PackedLaunch& packed = launches_[i];
  if (is_library_call(i)) return packed.program->library_call(&words_[packed.begin + 1], stream);
  const LaunchConfig config{get_launch_dims(packed), stream, &programmatic_serialization,
                            packed.program->uses_pdl ? 1U : 0U};
  check_result(get_driver().launch_kernel(&config, packed.program->function,
                                          get_argument_pointers(packed), nullptr),
               "launching a kernel");
}

void LaunchBatch::update_graph_node(size_t i, RawGraphExec graph, RawGraphNode node) {
  const PackedLaunch& packed = launches_[i];
  const KernelNodeParams node_params{packed.program->function, get_launch_dims(packed),
                                     get_argument_pointers(packed)};
  check_result(get_driver().set_kernel_node_params(graph, node, &node_params), "updating a graph");
}

}  // namespace treadle::runtime::cuda
