// A parallel loop on the host, for a few long-running iterations, on a persistent thread pool.
#pragma once

#include <cstddef>
#include <functional>

namespace treadle {

void run_on_thread_pool(std::size_t count, const std::function<void(std::size_t)>& body);

// Calls `body(i)` for every `i` in [0, `count`). The calling thread runs every iteration that no
// idle worker takes, so a loop never waits for another loop's iterations, and loops may nest. The
// first exception cancels the iterations that have not started, and is rethrown after the others
// have finished.
void parallel_for(std::size_t count, const auto& body) {
  if (count == 1) {
    body(std::size_t{0});
  } else if (count > 1) {
    run_on_thread_pool(count, std::cref(body));
  }
}

}  // namespace treadle
