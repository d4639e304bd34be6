#pragma once

#include <string>

namespace emulator {

// Translates CUDA C++ to host C++ for prelude.inc, preserving line numbers. Throws on unsupported
// syntax.
std::string translate(std::string source);

}  // namespace emulator
