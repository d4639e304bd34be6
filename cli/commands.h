// The subcommands of `treadle`.
#pragma once

#include <string>
#include <vector>

namespace treadle::cli {

void print_device_info();

// Returns whether every result was within its tolerance.
bool run_benchmarks(const std::vector<std::string>& filters, bool show_kernels);

void tune_workloads(const std::vector<std::string>& filters);

void list_kernels();
void print_kernels(const std::string& name, const std::string& target, bool backward);

}  // namespace treadle::cli
