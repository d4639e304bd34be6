// Trains a 784-256-256-10 perceptron on Fashion-MNIST.
#include "training.h"

namespace tr = treadle;
namespace nn = treadle::nn;

int main(int argc, char** argv) {
  return examples::run_training(
      argc, argv, "Trains a perceptron on Fashion-MNIST.", 1,
      [](const examples::TrainingSetup& setup) {
        const std::int64_t pixel_count = setup.train.images[0].size();
        nn::Sequential model{nn::Flatten(), nn::Linear(pixel_count, 256),
                             nn::ReLU(),    nn::Linear(256, 256),
                             nn::ReLU(),    nn::Linear(256, examples::class_count)};
        tr::optim::Adam adam(model.parameters());

        // The whole data set is on the device, so a step needs only the indices of its batch.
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
        examples::print_accuracy(model, setup.test);
        examples::export_model(model, setup);
      });
}
