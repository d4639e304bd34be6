#include "translate.h"

#include <stdexcept>
#include <vector>

namespace emulator {
namespace {

constexpr size_t npos = std::string::npos;

// Index of the first `delimiter` outside string literals and parentheses, or `text.size()`.
size_t find_outermost(const std::string& text, char delimiter, size_t offset = 0) {
  for (int depth = 0; offset < text.size(); ++offset) {
    if (depth == 0 && text[offset] == delimiter) break;
    if (text[offset] == '"') offset = std::min(text.find('"', offset + 1), text.size() - 1);
    depth += (text[offset] == '(') - (text[offset] == ')');
  }
  return offset;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (size_t offset = 0, end = 0; offset < text.size(); offset = end + 1) {
    end = find_outermost(text, separator, offset);
    parts.push_back(text.substr(offset, end - offset));
  }
  return parts;
}

// Translates an asm statement, given the text between its parentheses, into an emulator call.
std::string translate_asm(const std::string& body) {
  std::vector<std::string> sections = split(body, ':');
  sections.resize(3);
  std::string operands;
  int output_count = 0;
  for (const int section : {1, 2}) {
    for (const std::string& operand : split(sections[section], ',')) {
      if (operand.find('"') == npos) continue;
      output_count += section == 1;
      operands += "emulator_" +
                  (section == 1 ? "output" : operand.substr(operand.find('"') + 1, 1)) +
                  operand.substr(operand.find('(')) + ",";
    }
  }
  if (sections[0].find_first_not_of("\" ") == npos) return "(void)0";
  return "({ static const auto* const decoded_ = emulator::decode_instruction(" + sections[0] +
         ", " + std::to_string(output_count) + "); const emulator::Word operands_[] = {" +
         operands + "0}; emulator::execute_instruction(__LINE__, decoded_, operands_); })";
}

std::string extract_between(const std::string& text, size_t offset, const std::string& prefix,
                            char terminator) {
  offset = text.find(prefix, offset);
  if (offset == npos) throw std::runtime_error("expected " + prefix);
  offset += prefix.size();
  return text.substr(offset, text.find(terminator, offset) - offset);
}

}  // namespace

std::string translate(std::string source) {
  for (const char* keyword : {"asm(", "asm volatile("}) {
    for (size_t offset = 0; (offset = source.find(keyword, offset)) != npos;) {
      const size_t first = source.find('(', offset) + 1;
      const size_t end = find_outermost(source, ')', first);
      source.replace(offset, end + 1 - offset, translate_asm(source.substr(first, end - first)));
    }
  }
  if (const size_t offset = source.find("extern __shared__"); offset != npos) {
    source.replace(offset, source.find(';', offset) - offset,
                   "char* const " + extract_between(source, offset, "char ", '[') +
                       " = emulator::get_shared_memory()");
  }
  const size_t kernel = source.find("__global__");
  const std::string bounds = extract_between(source, kernel, "__launch_bounds__(", ')');
  const std::string name = "treadle_" + extract_between(source, kernel, "treadle_", '(');
  const std::string invoker = "emulator::KernelInvoker<" + name + ">::";
  return source + "\nextern \"C\" [[gnu::visibility(\"default\")]] const emulator::Entry entry_" +
         name + "{" + invoker + "call, " + invoker + "bytes, " + split(bounds, ',').at(0) +
         ", __ehdr_start, _end};\n";
}

}  // namespace emulator
