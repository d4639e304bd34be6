// Classifies an image with a pretrained ResNet-18 in timm's format.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <fstream>
#include <nlohmann/json.hpp>

#include "hub.h"
#include "image.h"
#include "treadle/treadle.h"

namespace tr = treadle;
namespace nn = treadle::nn;
using Json = nlohmann::json;

namespace {

nn::Conv2d make_convolution(std::int64_t in_channels, std::int64_t out_channels,
                            std::int64_t kernel_size, std::int64_t stride) {
  return {in_channels,
          out_channels,
          kernel_size,
          {.stride = stride, .padding = kernel_size / 2, .bias = false}};
}

struct Block : nn::Module {
  Block(std::int64_t in_channels, std::int64_t out_channels, std::int64_t stride)
      : conv1(register_module("conv1", make_convolution(in_channels, out_channels, 3, stride))),
        conv2(register_module("conv2", make_convolution(out_channels, out_channels, 3, 1))),
        bn1(register_module("bn1", nn::BatchNorm2d(out_channels))),
        bn2(register_module("bn2", nn::BatchNorm2d(out_channels))) {
    if (stride == 1) return;
    downsample.append(make_convolution(in_channels, out_channels, 1, stride));
    downsample.append(nn::BatchNorm2d(out_channels));
  }

  tr::Array operator()(const tr::Array& x) const {
    return nn::relu(bn2(conv2(nn::relu(bn1(conv1(x))))) + downsample(x));
  }

  nn::Conv2d conv1, conv2;
  nn::BatchNorm2d bn1, bn2;
  nn::Sequential downsample = register_module("downsample", nn::Sequential());
};

nn::Sequential make_stage(std::int64_t in_channels, std::int64_t out_channels,
                          std::int64_t stride) {
  return {Block(in_channels, out_channels, stride), Block(out_channels, out_channels, 1)};
}

struct ResNet18 : nn::Module {
  explicit ResNet18(std::int64_t class_count)
      : fc(register_module("fc", nn::Linear(512, class_count))) {}

  tr::Array operator()(const tr::Array& images) const {
    tr::Array x = nn::max_pool2d(nn::relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
    x = layer4(layer3(layer2(layer1(x))));
    return fc(tr::mean(x, {.axis = {2, 3}}));
  }

  nn::Conv2d conv1 = register_module("conv1", make_convolution(3, 64, 7, 2));
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(64));
  nn::Sequential layer1 = register_module("layer1", make_stage(64, 64, 1));
  nn::Sequential layer2 = register_module("layer2", make_stage(64, 128, 2));
  nn::Sequential layer3 = register_module("layer3", make_stage(128, 256, 2));
  nn::Sequential layer4 = register_module("layer4", make_stage(256, 512, 2));
  nn::Linear fc;
};

Json read_config(const std::string& model) {
  const std::filesystem::path path = examples::get_model_file(model, "config.json");
  Json config = Json::parse(std::ifstream(path), nullptr, false);
  if (!config.is_object()) throw std::runtime_error(path.string() + " is missing or is not JSON");
  return config;
}

// Returns a batch of one image, with the model's evaluation-time preprocessing.
tr::Array preprocess_image(const std::string& path, const Json& config) {
  const int size = config.at("input_size").at(1);
  const double crop_fraction = config.at("crop_pct");
  if (config.at("interpolation") != "bicubic" || config.value("crop_mode", "center") != "center" ||
      config.at("input_size") != Json{3, size, size} || crop_fraction < 0.1 || crop_fraction > 1) {
    throw std::runtime_error(
        "pretrained_cfg must specify bicubic interpolation, a square center "
        "crop and 0.1 <= crop_pct <= 1");
  }
  const tr::Array pixels =
      examples::load_center_crop(path, static_cast<int>(size / crop_fraction), size);
  const tr::Array mean = tr::asarray(config.at("mean").get<std::vector<float>>());
  const tr::Array deviation = tr::asarray(config.at("std").get<std::vector<float>>());
  return tr::expand_dims(tr::moveaxis((pixels / 255 - mean) / deviation, 2, 0));
}

void print_top_classes(const tr::Array& logits, const Json& names) {
  const auto [probabilities, classes] =
      tr::topk(nn::softmax(logits, 0), std::min<std::int64_t>(5, logits.size()));
  for (std::int64_t i = 0; i < classes.size(); ++i) {
    const std::string class_id = std::to_string(classes[i].item<int>());
    fmt::print("{:5.1f}%  class {:<4} {}\n", 100 * probabilities[i].item<double>(), class_id,
               names.value(class_id, ""));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Classifies an image with a pretrained ResNet-18.");
  std::string image, name = "timm/resnet18.a1_in1k", labels, logits_path;
  app.add_option("image", image, "A JPEG, PNG, BMP or GIF file")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--model", name, "A model ID on the Hugging Face Hub, or a directory")
      ->capture_default_str();
  app.add_option("--labels", labels, "A model whose config.json names the classes in id2label");
  app.add_option("--logits", logits_path, "A .npy file to save the logits to");
  CLI11_PARSE(app, argc, argv);
  // The default model has no id2label, so use that of another ImageNet-1k model.
  if (labels.empty() && app.count("--model") == 0) labels = "microsoft/resnet-50";

  const Json config = read_config(name);
  if (config.value("architecture", "") != "resnet18")
    throw std::runtime_error(name + " is not a ResNet-18 in timm's format");
  const tr::Array input = preprocess_image(image, config.at("pretrained_cfg"));

  const ResNet18 model(config.at("num_classes").get<std::int64_t>());
  model.load_state_dict(tr::load(examples::get_model_file(name, "model.safetensors")));
  model.eval();
  const tr::Array logits = model(input)[0];

  if (!logits_path.empty()) tr::save(logits_path, logits);
  print_top_classes(logits, labels.empty() ? Json::object() : read_config(labels).at("id2label"));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
