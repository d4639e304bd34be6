#include "training.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <chrono>

namespace examples {

namespace tr = treadle;

int run_training(int argc, char** argv, const std::string& description, int default_epochs,
                 const std::function<void(const TrainingSetup&)>& train) try {
  CLI::App app(description);
  std::string data_directory = "/usr/share/datasets/fashion-mnist";
  int epoch_count = default_epochs;
  app.add_option("directory", data_directory, "The four IDX files of Fashion-MNIST or MNIST")
      ->capture_default_str();
  app.add_option("--epochs", epoch_count, "Passes over the training set")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  std::string export_directory;
  app.add_option("--export", export_directory, "Write the trained model here, for a browser to run")
      ->type_name("DIRECTORY");
  CLI11_PARSE(app, argc, argv);
  // Fail before training if the directory cannot be created.
  if (!export_directory.empty()) std::filesystem::create_directories(export_directory);

  tr::random::seed(0);  // makes runs repeatable
  const tr::Capabilities& device = tr::default_device().capabilities();
  fmt::print("device: {} ({})\n", device.name, device.api);
  const TrainingSetup setup{load_dataset(data_directory, "train"),
                            load_dataset(data_directory, "t10k"), epoch_count, export_directory};
  if (setup.train.images[0].shape() != setup.test.images[0].shape())
    throw std::runtime_error("the training and test images differ in size");
  train(setup);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}

tr::Array normalize_images(const tr::Array& images) {
  return tr::expand_dims(images, 1) * (2 / 255.0) - 0.6;
}

void for_each_batch(const TrainingSetup& setup,
                    const std::function<tr::Array(const tr::Array&, double)>& step) {
  constexpr int bar_width = 30;
  const std::int64_t batch_size = std::min<std::int64_t>(128, setup.train.size());
  const std::int64_t batch_count = setup.train.size() / batch_size;
  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 0; epoch < setup.epoch_count; ++epoch) {
    const tr::Array order = tr::random::permutation(setup.train.size());
    tr::eval(order);
    for (std::int64_t i = 0; i < batch_count; ++i) {
      const double progress = static_cast<double>(epoch * batch_count + i) /
                              static_cast<double>(setup.epoch_count * batch_count);
      const tr::Array loss = step(order[tr::Slice{i * batch_size, (i + 1) * batch_size}], progress);
      // Reading the loss synchronizes with the device, so do it only when the bar advances.
      const std::int64_t filled = (i + 1) * bar_width / batch_count;
      if (filled == i * bar_width / batch_count) continue;
      const auto value = loss.item<double>();
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      fmt::print("\repoch {}/{} [{:<{}}] loss {:.3f}  {:.1f} s", epoch + 1, setup.epoch_count,
                 std::string(filled, '#'), bar_width, value, elapsed.count());
      std::fflush(stdout);
    }
  }
  fmt::print("\n");
}

void print_accuracy(const std::function<tr::Array(const tr::Array&)>& model, const Dataset& test) {
  constexpr std::int64_t batch_size = 500;
  tr::Array correct_count = 0;
  for (std::int64_t first = 0; first < test.size(); first += batch_size) {
    const tr::Slice batch{first, first + batch_size};
    correct_count += tr::sum(tr::argmax(model(normalize_images(test.images[batch])), {.axis = 1}) ==
                             test.labels[batch]);
    tr::eval(correct_count);
  }
  fmt::print("test accuracy: {:.1f}%\n",
             100 * correct_count.item<double>() / static_cast<double>(test.size()));
}

void export_model(const tr::nn::Sequential& model, const TrainingSetup& setup) {
  if (setup.export_directory.empty()) return;
  const auto classify = [&](const tr::Array& image) {
    return model(normalize_images(image[tr::newaxis]))[0];
  };
  tr::export_plan(classify, {setup.test.images[0]}, setup.export_directory,
                  {.names = model.named_state()});
  const tr::Slice samples{0, 24};
  tr::save(setup.export_directory / "pictures.safetensors",
           {{"images", setup.test.images[samples]}, {"labels", setup.test.labels[samples]}});
  fmt::print("exported to {}\n", setup.export_directory.string());
}

}  // namespace examples
