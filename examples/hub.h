// Locates model files in a local directory or downloads them from the Hugging Face Hub.
#pragma once

#include <filesystem>
#include <string>

namespace examples {

// `model` is a directory, or an ID such as "timm/resnet18.a1_in1k". Downloads use HF_ENDPOINT if it
// is set, and are stored in Treadle's cache directory.
std::filesystem::path get_model_file(const std::string& model, const std::string& file);

}  // namespace examples
