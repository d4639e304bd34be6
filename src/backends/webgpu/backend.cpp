#include "backends/webgpu/backend.h"

#include "backends/webgpu/submit_queue.h"
#include "backends/webgpu/timer.h"
#include "base/cache.h"
#include "base/check.h"

namespace treadle::runtime::webgpu {
namespace {

using BindGroupCache = LruCache<Handle<WGPUBindGroup>>;

struct WebGpuMemory final : Memory {
  WebGpuMemory(Handle<WGPUBuffer> allocated, BindGroupCache& groups)
      : buffer(std::move(allocated)), bind_groups(groups) {}
  // Cached bind groups would keep the buffer alive, and are keyed by this object's address. The
  // caching allocator rarely frees memory, so clearing the whole cache is cheap.
  ~WebGpuMemory() override { bind_groups.clear(); }

  Handle<WGPUBuffer> buffer;
  BindGroupCache& bind_groups;
};

struct WebGpuProgram final : Program {
  Handle<WGPUBindGroupLayout> layout;
  Handle<WGPUComputePipeline> pipeline;
  Digest layout_key{};  // programs with equal layouts share their bind groups
  bool has_uniforms = false;
};

WGPUBuffer get_buffer(Memory& memory) { return static_cast<WebGpuMemory&>(memory).buffer.get(); }

std::vector<WGPUBindGroupLayoutEntry> make_layout_entries(const lang::Kernel& kernel,
                                                          bool has_uniforms) {
  std::vector<WGPUBindGroupLayoutEntry> entries;
  const auto add_entry = [&](WGPUBufferBindingType type) {
    WGPUBindGroupLayoutEntry entry{};
    entry.binding = static_cast<uint32_t>(entries.size());
    entry.visibility = WGPUShaderStage_Compute;
    entry.buffer.type = type;
    entry.buffer.hasDynamicOffset = type == WGPUBufferBindingType_Uniform ? 1 : 0;
    entries.push_back(entry);
  };
  for (const lang::BufferDecl& memory : kernel.buffers) {
    if (memory.address_space == lang::AddressSpace::Input)
      add_entry(WGPUBufferBindingType_ReadOnlyStorage);
    if (memory.address_space == lang::AddressSpace::Output)
      add_entry(WGPUBufferBindingType_Storage);
  }
  if (has_uniforms) add_entry(WGPUBufferBindingType_Uniform);
  return entries;
}

class WebGpuBackend final : public Backend {
 public:
  WebGpuBackend(std::unique_ptr<CheckedDevice> device, const Options& options)
      : device_(std::move(device)),
        options_(options),
        submit_queue_(*device_, options.max_submit_seconds, options.checks_completion) {
    submit_queue_.run_on_stream(
        [&](const Stream& stream) { uniform_buffer_ = stream.get_uniform_buffer(); });
  }

  std::string generate_source(const lang::Kernel& kernel) const override {
    return codegen::generate_wgsl(kernel, options_.wgsl);
  }

  std::unique_ptr<Program> compile(const lang::Kernel& kernel, const std::string& source) override {
    const std::string operation_name = fmt::format("compiling the kernel {}", kernel.name);
    const size_t parameter_bytes = 4 * kernel.parameters.size();
    if (parameter_bytes > Stream::uniform_binding_bytes) {
      throw_error("kernel {}: too many launch parameters ({}); the maximum is {}", kernel.name,
                  kernel.parameters.size(), Stream::uniform_binding_bytes / 4);
    }
    auto program = std::make_unique<WebGpuProgram>();
    program->has_uniforms = !options_.wgsl.uses_immediates(kernel);

    const Handle<WGPUShaderModule> module =
        device_->create_shader_module(source, options_.bounds_checks);
    device_->check_errors(operation_name);

    const std::vector<WGPUBindGroupLayoutEntry> entries =
        make_layout_entries(kernel, program->has_uniforms);
    Hasher key;
    for (const WGPUBindGroupLayoutEntry& entry : entries) key.add(entry.buffer.type);
    program->layout_key = key.finish();
    const WGPUBindGroupLayoutDescriptor bind_group_layout_descriptor{
        nullptr, {}, entries.size(), entries.data()};
    program->layout.reset(
        wgpuDeviceCreateBindGroupLayout(device_->get_handle(), &bind_group_layout_descriptor));

    WGPUBindGroupLayout bind_group_layout = program->layout.get();
    const WGPUPipelineLayoutDescriptor pipeline_layout_descriptor{
        nullptr,
        {},
        1,
        &bind_group_layout,
        program->has_uniforms ? 0 : static_cast<uint32_t>(parameter_bytes)};
    const Handle<WGPUPipelineLayout> layout(
        wgpuDeviceCreatePipelineLayout(device_->get_handle(), &pipeline_layout_descriptor));
    program->pipeline = device_->create_pipeline(module.get(), layout.get());
    device_->check_errors(operation_name);
    return program;
  }

  std::unique_ptr<Memory> allocate(size_t bytes) override {
    const WGPUBufferUsage usage =
        WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;
    return std::make_unique<WebGpuMemory>(device_->create_buffer(usage, bytes), bind_groups_);
  }

  void upload(Memory& memory, size_t offset, std::span<const std::byte> bytes) override {
    submit_queue_.run_on_stream(
        [&](Stream& stream) { stream.upload(get_buffer(memory), offset, bytes); });
  }

  void download(Memory& memory, size_t offset, std::span<std::byte> bytes) override {
    submit_queue_.run_on_stream(
        [&](Stream& stream) { stream.download(get_buffer(memory), offset, bytes); });
  }

  void launch(std::span<const Command> commands) override {
    for (const Command& command : commands) launch(command);
  }

  void synchronize() override { submit_queue_.synchronize(); }

  void start_timing() override {
    synchronize();
    if (!timer_) timer_ = std::make_unique<Timer>(*device_, options_.has_timestamps);
    is_timing_ = true;
  }

  std::vector<TimeInterval> stop_timing() override {
    is_timing_ = false;
    std::vector<TimeInterval> intervals;
    submit_queue_.run_on_stream(
        [&](Stream& stream) { intervals = timer_->collect_intervals(stream); });
    return intervals;
  }

 private:
  void launch(const Command& command) {
    const auto& program = static_cast<const WebGpuProgram&>(*command.program);
    WGPUBindGroup group = get_bind_group(program, command.buffers);
    // The pipeline and the bind group may be evicted from their caches before they are encoded.
    wgpuComputePipelineAddRef(program.pipeline.get());
    wgpuBindGroupAddRef(group);
    Dispatch dispatch{Handle<WGPUComputePipeline>(program.pipeline.get()),
                      Handle<WGPUBindGroup>(group),
                      program.has_uniforms,
                      command.parameters.size(),
                      command.workgroup_count,
                      command.cost.estimate_min_seconds()};
    if (is_timing_) {
      submit_queue_.run_on_stream(
          [&](Stream& stream) { timer_->launch(stream, dispatch, command.parameters); });
    } else {
      submit_queue_.enqueue(std::move(dispatch), command.parameters);
    }
  }

  WGPUBindGroup get_bind_group(const WebGpuProgram& program, std::span<const Binding> buffers) {
    Digest key =
        compute_hash({reinterpret_cast<const char*>(buffers.data()), buffers.size_bytes()});
    key = {key.low ^ program.layout_key.low, key.high ^ program.layout_key.high};
    const auto create = [&] {
      std::vector<WGPUBindGroupEntry> entries;
      const auto add_entry = [&](WGPUBuffer buffer, std::uint64_t offset, std::uint64_t size) {
        entries.push_back({nullptr, static_cast<uint32_t>(entries.size()), buffer, offset, size,
                           nullptr, nullptr});
      };
      for (const auto& [memory, range] : buffers) {
        const std::uint64_t remaining_bytes = wgpuBufferGetSize(get_buffer(*memory)) - range.offset;
        add_entry(
            get_buffer(*memory), range.offset,
            std::min<std::uint64_t>(remaining_bytes,
                                    range.bytes == 0 ? options_.max_binding_bytes : range.bytes));
      }
      if (program.has_uniforms) add_entry(uniform_buffer_, 0, Stream::uniform_binding_bytes);
      const WGPUBindGroupDescriptor descriptor{
          nullptr, {}, program.layout.get(), entries.size(), entries.data()};
      Handle<WGPUBindGroup> group(wgpuDeviceCreateBindGroup(device_->get_handle(), &descriptor));
      device_->check_errors("binding buffers");
      return group;
    };
    return bind_groups_.find_or_create(key, create).get();
  }

  std::unique_ptr<CheckedDevice> device_;
  Options options_;
  SubmitQueue submit_queue_;
  WGPUBuffer uniform_buffer_ = nullptr;
  BindGroupCache bind_groups_{8192};
  std::unique_ptr<Timer> timer_;
  bool is_timing_ = false;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::unique_ptr<CheckedDevice> device,
                                      const Options& options) {
  return std::make_unique<WebGpuBackend>(std::move(device), options);
}

}  // namespace treadle::runtime::webgpu
