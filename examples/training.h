// Shared code of the image classifiers: command line, training loop, evaluation and export.
#pragma once

#include <functional>

#include "idx.h"

namespace examples {

struct TrainingSetup {
  Dataset train, test;
  int epoch_count;
  std::filesystem::path export_directory;  // empty without --export
};

// Parses the arguments, loads the data, prints the device and calls `train`. Returns the exit code.
int run_training(int argc, char** argv, const std::string& description, int default_epochs,
                 const std::function<void(const TrainingSetup&)>& train);

// Converts pixels to floats centered near zero, and adds a channel axis.
treadle::Array normalize_images(const treadle::Array& images);

// Calls `step` with the indices of each shuffled batch of each epoch, and displays the returned
// loss. `progress` is the completed fraction of the training run.
void for_each_batch(
    const TrainingSetup& setup,
    const std::function<treadle::Array(const treadle::Array& indices, double progress)>& step);

void print_accuracy(const std::function<treadle::Array(const treadle::Array&)>& model,
                    const Dataset& test);

// If `export_directory` is set, exports the model as a function from one uint8 image to its logits,
// with 24 test images. examples/web/ loads both.
void export_model(const treadle::nn::Sequential& model, const TrainingSetup& setup);

}  // namespace examples
