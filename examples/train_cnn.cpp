// Trains a small convolutional network on Fashion-MNIST. It is slow on a software device.
#include "training.h"

namespace tr = treadle;
namespace nn = treadle::nn;

namespace {

// Halves the height and the width.
nn::Sequential make_conv_block(std::int64_t in_channels, std::int64_t out_channels) {
  return {nn::Conv2d(in_channels, out_channels, 3, {.padding = 1, .bias = false}),
          nn::BatchNorm2d(out_channels), nn::ReLU(), nn::MaxPool2d(2)};
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run_training(
      argc, argv, "Trains a convolutional network on Fashion-MNIST.", 10,
      [](const examples::TrainingSetup& setup) {
        const std::int64_t feature_count =
            64 * (setup.train.images.shape(1) / 4) * (setup.train.images.shape(2) / 4);
        nn::Sequential model{make_conv_block(1, 32), make_conv_block(32, 64), nn::Flatten(),
                             nn::Dropout(0.25), nn::Linear(feature_count, examples::class_count)};
        tr::optim::AdamW adam(model.parameters());

        const auto step = tr::compile([&](const tr::Array& batch) {
          const tr::Array images = examples::normalize_images(setup.train.images[batch]);
          auto [loss, grads] = tr::value_and_grad(
              [&] { return nn::cross_entropy(model(images), setup.train.labels[batch]); },
              model.parameters());
          adam.step(grads);
          return loss;
        });

        examples::for_each_batch(setup, [&](const tr::Array& batch, double progress) {
          adam.set_lr(2e-3 * (1 - progress));
          return step(batch);
        });
        model.eval();
        examples::print_accuracy(model, setup.test);
        examples::export_model(model, setup);
      });
}
