#include "treadle/nn/module.h"

#include <fmt/ranges.h>

#include <ranges>
#include <set>

#include "base/check.h"
#include "treadle/creation.h"
#include "treadle/elementwise.h"
#include "treadle/manipulation.h"
#include "treadle/reduction.h"

namespace treadle::nn {
namespace {

enum class VariableKind : std::uint8_t { parameter, buffer, non_persistent_buffer };

struct Entry {
  std::string name;
  Variable variable;
  VariableKind kind;
};

struct Child {
  std::string name;
  Module module;
};

// Keeps the first of the members for which `get_identity` returns the same address.
template <class Named>
Named remove_duplicates(Named named, const auto& get_identity) {
  std::set<const void*> seen;
  std::erase_if(
      named, [&](const auto& member) { return !seen.insert(get_identity(member.second)).second; });
  return named;
}

const void* get_cell_address(const Variable& variable) { return variable.cell().get(); }

template <class Member>
std::vector<Member> strip_names(const std::vector<std::pair<std::string, Member>>& named) {
  const auto members = std::views::values(named);
  return {members.begin(), members.end()};
}

std::string join_names(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

// Checkpoints converted from other frameworks, or saved before PyTorch 0.4.1, have no batch count.
bool is_optional_key(std::string_view name) {
  return name.substr(name.rfind('.') + 1) == "num_batches_tracked";
}

// NaN equals NaN. Waits for the device unless `a` and `b` are the same array.
bool have_equal_values(const Array& a, const Array& b) {
  return &a.state() == &b.state() ||
         all(logical_or(equal(a, b), logical_and(not_equal(a, a), not_equal(b, b)))).item<bool>();
}

// Evaluates all `values` before assigning any, so that a failure leaves `variables` unchanged.
void assign_variables(const Variables& variables, const Arrays& values) {
  eval(values);
  for (size_t i = 0; i < variables.size(); ++i) variables[i].set(values[i]);
}

void convert_variables(const Module& module, const auto& convert) {
  Variables variables = module.parameters();
  std::ranges::copy(module.buffers(), std::back_inserter(variables));
  Arrays values;
  for (const Variable& variable : variables) values.push_back(convert(variable.get()));
  assign_variables(variables, values);
}

}  // namespace

Variable make_materialized_variable(const Array& initial_value) {
  const Array value = copy(initial_value);
  eval(value);
  return Variable(value);
}

struct Module::State {
  std::vector<Entry> entries;
  std::vector<Child> children;
  TraceGuardFlag training{true};

  static const void* get_address(const Module& module) { return module.state_.get(); }

  // Calls `visit(module, dotted_name)` on `root` and its descendants, in pre-order. A shared
  // submodule is visited under each of its names.
  static void visit_modules(const Module& root, const auto& visit, const std::string& path = "") {
    visit(root, path);
    for (const auto& [name, child] : root.state_->children)
      visit_modules(child, visit, join_names(path, name));
  }

  static NamedVariables collect_variables(const Module& root,
                                          std::initializer_list<VariableKind> kinds) {
    NamedVariables named;
    visit_modules(root, [&](const Module& module, const std::string& path) {
      for (const VariableKind kind : kinds) {
        for (const Entry& entry : module.state_->entries) {
          if (entry.kind == kind) named.emplace_back(join_names(path, entry.name), entry.variable);
        }
      }
    });
    return named;
  }

  void erase(std::string_view name) {
    const auto has_name = [&](const auto& member) { return member.name == name; };
    std::erase_if(entries, has_name);
    std::erase_if(children, has_name);
  }

  // A member that replaces one of the same name keeps its index.
  template <class Member>
  void insert_member(std::vector<Member>& members, Member member) {
    if (member.name.empty() || member.name.find('.') != std::string::npos)
      throw_error("Module: name must be non-empty and contain no '.', got '{}'", member.name);
    const auto index = std::ranges::find(members, member.name, &Member::name) - members.begin();
    erase(member.name);
    members.insert(members.begin() + index, std::move(member));
  }
};

Module::Module() : state_(std::make_shared<State>()) {}

Variables Module::parameters() const { return strip_names(named_parameters()); }
Variables Module::buffers() const { return strip_names(named_buffers()); }
std::vector<Module> Module::children() const { return strip_names(named_children(true)); }
std::vector<Module> Module::modules() const { return strip_names(named_modules()); }

NamedVariables Module::named_parameters() const {
  return remove_duplicates(State::collect_variables(*this, {VariableKind::parameter}),
                           get_cell_address);
}

NamedVariables Module::named_buffers() const {
  return remove_duplicates(
      State::collect_variables(*this, {VariableKind::buffer, VariableKind::non_persistent_buffer}),
      get_cell_address);
}

NamedVariables Module::named_state() const {
  return State::collect_variables(*this, {VariableKind::parameter, VariableKind::buffer});
}

NamedModules Module::named_children(bool remove_duplicate) const {
  NamedModules named;
  for (const auto& [name, child] : state_->children) named.emplace_back(name, child);
  if (!remove_duplicate) return named;
  return remove_duplicates(std::move(named), State::get_address);
}

NamedModules Module::named_modules() const {
  NamedModules named;
  State::visit_modules(*this, [&](const Module& module, const std::string& path) {
    named.emplace_back(path, module);
  });
  return remove_duplicates(std::move(named), State::get_address);
}

StateDict Module::state_dict() const {
  StateDict values;
  for (const auto& [name, variable] : named_state()) values.emplace(name, variable.get_snapshot());
  return values;
}

IncompatibleKeys Module::load_state_dict(const StateDict& values, bool strict) const {
  IncompatibleKeys keys;
  std::vector<std::string> errors;
  StateDict unused = values;
  Variables targets;
  Arrays sources;
  // For each variable, the first of its keys that `values` contains.
  std::map<const void*, std::string> loaded_keys;
  const NamedVariables state = named_state();
  for (const auto& [name, variable] : state) {
    const auto provided = unused.extract(name);
    if (!provided) continue;
    const auto [loaded, is_first] = loaded_keys.try_emplace(get_cell_address(variable), name);
    const Array old_value = variable;
    const auto convert = [&](const Array& x) {
      return astype(x, old_value.dtype()).to_device(old_value.device());
    };
    const Array& value = provided.mapped();
    if (value.shape() != old_value.shape()) {
      errors.push_back(
          fmt::format("{} has shape {}, expected {}", name, value.shape(), old_value.shape()));
    } else if (is_first) {
      targets.push_back(variable);
      sources.push_back(convert(value));
    } else if (const Array& first_value = values.at(loaded->second);
               first_value.shape() == value.shape() &&
               !have_equal_values(convert(first_value), convert(value))) {
      errors.push_back(
          fmt::format("{} and {} are tied, but their values differ", loaded->second, name));
    }
  }
  for (const auto& [name, variable] : state) {
    if (!loaded_keys.contains(get_cell_address(variable)) && !is_optional_key(name))
      keys.missing_keys.push_back(name);
  }
  for (const auto& [name, value] : unused) keys.unexpected_keys.push_back(name);

  if (strict && !keys.missing_keys.empty())
    errors.push_back(fmt::format("missing keys: {}", fmt::join(keys.missing_keys, ", ")));
  if (strict && !keys.unexpected_keys.empty())
    errors.push_back(fmt::format("unexpected keys: {}", fmt::join(keys.unexpected_keys, ", ")));
  if (!errors.empty()) throw_error("load_state_dict: {}", fmt::join(errors, "; "));
  assign_variables(targets, sources);
  return keys;
}

bool Module::training() const { return state_->training.get(); }

void Module::set_training(bool mode) const { state_->training.set(mode); }

void Module::train(bool mode) const {
  for (const Module& module : modules()) module.set_training(mode);
}

void Module::to(DType dtype) const {
  if (!is_floating(dtype))
    throw_error<TypeError>("Module.to: dtype must be floating-point, got {}", dtype);
  convert_variables(*this,
                    [=](const Array& x) { return is_floating(x.dtype()) ? astype(x, dtype) : x; });
}

void Module::to(Device device) const {
  convert_variables(*this, [=](const Array& x) { return x.to_device(device); });
}

Variable Module::register_parameter(std::string_view name, const Variable& parameter) const {
  state_->insert_member(state_->entries, {std::string(name), parameter, VariableKind::parameter});
  return parameter;
}

Variable Module::register_buffer(std::string_view name, const Variable& buffer,
                                 bool persistent) const {
  buffer.enable_rollback();
  state_->insert_member(state_->entries,
                        {std::string(name), buffer,
                         persistent ? VariableKind::buffer : VariableKind::non_persistent_buffer});
  return buffer;
}

void Module::add_child(std::string_view name, const Module& child) const {
  State::visit_modules(child, [&](const Module& descendant, const std::string&) {
    if (descendant.state_ == state_)
      throw_error("Module: registering '{}' would make a module contain itself", name);
  });
  state_->insert_member(state_->children, {std::string(name), child});
}

void Module::unregister(std::string_view name) const { state_->erase(name); }

std::optional<Variable> Module::find(std::string_view name) const {
  if (const size_t dot_index = name.find('.'); dot_index != std::string_view::npos) {
    const auto child = std::ranges::find(state_->children, name.substr(0, dot_index), &Child::name);
    return child != state_->children.end() ? child->module.find(name.substr(dot_index + 1))
                                           : std::nullopt;
  }
  const auto found = std::ranges::find(state_->entries, name, &Entry::name);
  return found != state_->entries.end() ? std::optional(found->variable) : std::nullopt;
}

Variable Module::at(std::string_view name) const {
  const std::optional<Variable> found = find(name);
  if (!found) throw_error("Module: there is no parameter or buffer named '{}'", name);
  return *found;
}

}  // namespace treadle::nn
