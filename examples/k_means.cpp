// k-means: a compiled step, with the convergence test on the host. It clusters the rows of the .npy
// file in argv[1], or random points if there is no argument.
#include <iostream>

#include "treadle/treadle.h"

namespace tr = treadle;

namespace {

constexpr int point_count = 10000;
constexpr int dimension_count = 2;
constexpr int cluster_count = 5;
constexpr int max_iterations = 100;
constexpr float tolerance = 1e-3F;

tr::Array generate_points() {
  tr::random::seed(0);
  const tr::Array centroids = tr::random::uniform({cluster_count, dimension_count}, {-10, 10});
  const tr::Array labels = tr::random::randint(0, cluster_count, {point_count});
  return centroids[labels] + tr::random::normal({point_count, dimension_count});
}

// One Lloyd iteration. Returns the new centroids and the largest change of any coordinate.
std::pair<tr::Array, tr::Array> update_centroids(const tr::Array& points,
                                                 const tr::Array& centroids) {
  // The subtraction and square fuse into the reduction, so the differences are never stored.
  const tr::Array distances =
      tr::sum(tr::square(tr::expand_dims(points, 1) - centroids), {.axis = -1});
  const tr::Array nearest = tr::argmin(distances, {.axis = 1});
  const tr::Array sums = tr::index_add(tr::zeros_like(centroids), 0, nearest, points);
  const tr::Array counts = tr::index_add(tr::zeros({cluster_count, 1}), 0, nearest, 1);
  const tr::Array new_centroids = tr::where(counts > 0, sums / counts, centroids);
  return {new_centroids, tr::max(tr::abs(new_centroids - centroids))};
}

}  // namespace

int main(int argc, char** argv) try {
  const tr::Array points = argc > 1 ? tr::Array(tr::load(argv[1])) : generate_points();
  const auto step = tr::compile(update_centroids);

  tr::Array centroids = points[tr::Slice{0, cluster_count}];
  for (int iteration = 1; iteration <= max_iterations; ++iteration) {
    const auto [new_centroids, shift] = step(points, centroids);
    centroids = new_centroids;
    if (shift.item<float>() < tolerance) {  // waits for the device
      std::cout << "converged after " << iteration << " iterations\n" << centroids << '\n';
      return 0;
    }
  }
  std::cerr << "no convergence in " << max_iterations << " iterations\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
