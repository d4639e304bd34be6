#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"

int main(int argc, char** argv) try {
  CLI::App app("Arrays and neural networks on any GPU.", "treadle");
  app.require_subcommand(1);
  std::vector<std::string> filters;
  bool show_kernels = false;
  const auto add_filter_option = [&](CLI::App* command) {
    command->add_option("filters", filters, "Run only workloads whose name contains one of these");
    return command;
  };
  const CLI::App* info = app.add_subcommand("info", "List the devices and their capabilities");
  CLI::App* bench =
      add_filter_option(app.add_subcommand("bench", "Check and time the standard workloads"));
  bench->add_flag("--kernels", show_kernels, "Show the GPU time of each kernel too");
  add_filter_option(
      app.add_subcommand("tune", "Tune the standard workloads' kernels, and store the results"));
  std::string name;
  std::string target = "wgsl";
  bool backward = false;
  CLI::App* kernels = app.add_subcommand("kernels", "List the library's kernels, or print one");
  kernels->add_option("name", name, "The kernel to print, for the listed shapes");
  kernels->add_option("--target", target, "The language: wgsl, msl or cuda")->capture_default_str();
  kernels->add_flag("--backward", backward, "Print the kernels of the backward pass");
  CLI11_PARSE(app, argc, argv);

  if (*bench) return treadle::cli::run_benchmarks(filters, show_kernels) ? 0 : 1;
  if (*info) {
    treadle::cli::print_device_info();
  } else if (*kernels && name.empty()) {
    treadle::cli::list_kernels();
  } else if (*kernels) {
    treadle::cli::print_kernels(name, target, backward);
  } else {
    treadle::cli::tune_workloads(filters);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "treadle: " << error.what() << '\n';
  return 1;
}
