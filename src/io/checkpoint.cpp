// A checkpoint's keys are "model.*", "optimizer.*" and "random".
#include "base/check.h"
#include "treadle/io.h"
#include "treadle/random.h"

namespace treadle {

void save_checkpoint(const std::filesystem::path& path, const nn::Module& model,
                     const optim::Optimizer& optimizer, const Metadata& metadata) {
  StateDict arrays{{"random", random::get_state()}};
  for (const auto& [key, value] : model.state_dict()) arrays.emplace("model." + key, value);
  for (const auto& [key, value] : optimizer.state_dict()) arrays.emplace("optimizer." + key, value);
  save(path, arrays, metadata);
}

Metadata load_checkpoint(const std::filesystem::path& path, const nn::Module& model,
                         const optim::Optimizer& optimizer) {
  const SafetensorsFile file(path);
  const Variables& parameters = optimizer.parameters();
  CreationOptions load_options;
  if (!parameters.empty()) load_options.device = parameters.front().get().device();

  std::map<std::string, StateDict> state_dicts;
  for (const std::string& key : file.keys()) {
    const size_t dot_index = key.find('.');
    const std::string prefix = key.substr(0, dot_index);
    if (key != "random" && prefix != "model" && prefix != "optimizer")
      throw_error(
          "load_checkpoint: {}: unexpected key '{}', expected 'model.*', 'optimizer.*' or 'random'",
          path.string(), key);
    if (key != "random")
      state_dicts[prefix].emplace(key.substr(dot_index + 1), file.load(key, load_options));
  }
  const Array random_state = file.load("random", load_options);

  const StateDict old_model = model.state_dict(), old_optimizer = optimizer.state_dict();
  model.load_state_dict(state_dicts["model"]);
  try {
    optimizer.load_state_dict(state_dicts["optimizer"]);
    random::set_state(random_state);
  } catch (...) {
    model.load_state_dict(old_model);
    optimizer.load_state_dict(old_optimizer);
    throw;
  }
  return file.metadata();
}

}  // namespace treadle
