// Emulated driver API: modules, kernel launches and CUDA graphs.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <list>
#include <map>
#include <memory>

#include "block.h"
#include "driver.h"

namespace emulator {

// For a cubin from the real NVRTC, `Module::library` and `entry` are null and launches are no-ops.
struct Function {
  std::string name;
  const Entry* entry;
  unsigned max_shared_bytes = 48 * 1024;
};

struct Module {
  std::shared_ptr<void> library;
  std::list<Function> functions{};
};

struct LaunchConfig {
  Dim3 grid, block;
  unsigned shared_bytes;
  Stream* stream;
};

struct NodeParameters {
  Function* function;
  Dim3 grid, block;
  unsigned shared_bytes;
  void** arguments;
};

struct Node {
  Function* function;
  Dim3 grid;
  unsigned thread_count, shared_bytes;
  std::vector<std::vector<char>> arguments{};
};

struct Graph {
  std::list<Node> nodes;
  const Node* last = nullptr;
};

struct Executable {
  std::vector<Node> nodes;
  std::map<const Node*, size_t> node_indices;  // from a node of the Graph to its index in `nodes`
};

namespace {

Result init_kernel_node(Node& node, const NodeParameters& parameters) {
  const auto& [function, grid, block, shared_bytes, arguments] = parameters;
  const Entry* entry = function->entry;
  if (grid.x - 1 >= 0x7fffffff || grid.y - 1 >= 65535 || grid.z - 1 >= 65535 ||
      block.x - 1 >= std::min(entry == nullptr ? 1024 : entry->max_thread_count, 1024U) ||
      block.y != 1 || block.z != 1 || shared_bytes > function->max_shared_bytes) {
    return InvalidValue;
  }
  node = {function, grid, block.x, shared_bytes};
  for (size_t i = 0; entry != nullptr && entry->argument_bytes[i] != 0; ++i) {
    const char* bytes = static_cast<const char*>(arguments[i]);
    node.arguments.emplace_back(bytes, bytes + entry->argument_bytes[i]);
  }
  return Success;
}

// As on a GPU, a kernel failure is reported by the next driver call.
Result run_kernel_node(Node& node) {
  if (node.function->entry == nullptr || sticky_error != Success) return Success;
  std::vector<void*> arguments;
  for (std::vector<char>& argument : node.arguments) arguments.push_back(argument.data());
  try {
    run_grid(*node.function->entry, arguments.data(), node.grid, node.thread_count,
             node.shared_bytes);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", node.function->name.c_str(), error.what());
    sticky_error = LaunchFailed;
  }
  return Success;
}

}  // namespace

extern "C" {

Result cuModuleLoadData(Module** module, const Elf64_Ehdr* image) {
  return run_in_context([&] {
    if (std::string_view(reinterpret_cast<const char*>(image), SELFMAG) != ELFMAG)
      return InvalidImage;
    if (image->e_machine == EM_CUDA) return set_output(module, new Module);
    const auto bytes =
        static_cast<ssize_t>(image->e_shoff + size_t{image->e_shnum} * image->e_shentsize);
    std::string path = std::filesystem::temp_directory_path() / "cubin-XXXXXX";
    const int file = mkstemp(path.data());
    void* library = write(file, image, bytes) == bytes ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    close(file);
    unlink(path.c_str());
    if (library != nullptr) return set_output(module, new Module{{library, dlclose}});
    std::fprintf(stderr, "%s\n", dlerror());
    return InvalidImage;
  });
}

Result cuModuleUnload(Module* module) { return destroy_object(module); }

Result cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return run_in_context([&] {
    const void* entry = nullptr;
    if (module->library) {
      entry = dlsym(module->library.get(), (std::string("entry_") + name).c_str());
      if (entry == nullptr) return NotFound;
    }
    module->functions.push_back({name, static_cast<const Entry*>(entry)});
    return set_output(function, &module->functions.back());
  });
}

Result cuFuncSetAttribute(Function* function, int attribute, unsigned value) {
  constexpr int max_dynamic_shared_attribute = 8;
  return run_in_context([&] {
    if (attribute != max_dynamic_shared_attribute) return Success;
    return value > get_shared_memory_limit() ? InvalidValue
                                             : set_output(&function->max_shared_bytes, value);
  });
}

Result cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** arguments, void**) {
  return run_in_context([&] {
    Node node{};
    const Result result = init_kernel_node(
        node, {function, config->grid, config->block, config->shared_bytes, arguments});
    if (result != Success) return result;
    Graph* graph = config->stream == nullptr ? nullptr : config->stream->capture;
    return graph == nullptr ? run_kernel_node(node)
                            : set_output(&graph->last, &graph->nodes.emplace_back(node));
  });
}

Result cuStreamBeginCapture_v2(Stream* stream, int) {
  return run_in_context([&] {
    return stream->capture != nullptr ? IllegalState : set_output(&stream->capture, new Graph);
  });
}

Result cuStreamGetCaptureInfo_v2(Stream* stream, int* status, Word* id, Graph** graph,
                                 const Node*** dependencies, size_t* count) {
  return run_in_context([&] {
    if (stream->capture == nullptr) return set_output(status, 0);
    set_output(id, 1);
    set_output(graph, stream->capture);
    set_output(dependencies, &stream->capture->last);
    set_output(count, !stream->capture->nodes.empty());
    return set_output(status, 1);
  });
}

Result cuStreamGetCaptureInfo_v3(Stream* stream, int* status, Word* id, Graph** graph,
                                 const Node*** dependencies, const Word** edges, size_t* count) {
  static constexpr Word default_edge = 0;
  set_output(edges, &default_edge);
  return cuStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, count);
}

Result cuStreamEndCapture(Stream* stream, Graph** graph) {
  return run_in_context([&] {
    return stream->capture == nullptr ? IllegalState
                                      : set_output(graph, std::exchange(stream->capture, nullptr));
  });
}

Result cuGraphInstantiateWithFlags(Executable** executable, Graph* graph, Word) {
  return run_in_context([&] {
    *executable = new Executable{{graph->nodes.begin(), graph->nodes.end()}, {}};
    for (size_t i = 0; const Node& node : graph->nodes) (*executable)->node_indices[&node] = i++;
    return Success;
  });
}

Result cuGraphExecKernelNodeSetParams_v2(Executable* executable, const Node* node,
                                         const NodeParameters* parameters) {
  return run_in_context([&] {
    const auto found = executable->node_indices.find(node);
    return found == executable->node_indices.end()
               ? InvalidValue
               : init_kernel_node(executable->nodes[found->second], *parameters);
  });
}

Result cuGraphLaunch(Executable* executable, Stream*) {
  return run_in_context([&] {
    for (Node& node : executable->nodes) run_kernel_node(node);
    return Success;
  });
}

Result cuGraphDestroy(Graph* graph) { return destroy_object(graph); }
Result cuGraphExecDestroy(Executable* executable) { return destroy_object(executable); }
}

}  // namespace emulator
