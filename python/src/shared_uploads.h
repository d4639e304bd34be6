// Deduplicates the uploads of large NumPy arrays by traced functions, so that all the traces that
// use the same contents share one device buffer.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "binding.h"
#include "treadle/creation.h"

namespace treadle::python {

// Keeps the uploads of some traces available for sharing. All members require the GIL.
class SharedUploads {
 public:
  // For its lifetime, `upload` on the current thread adds to `uploads`.
  class Scope {
   public:
    explicit Scope(SharedUploads& uploads) : outer_(std::exchange(current_, &uploads)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { current_ = outer_; }

   private:
    SharedUploads* outer_;
  };

  using Upload = Array (*)(nb::object, const CreationOptions&);
  // Returns `upload_array(array, options)`, or inside a `Scope` an earlier equal result.
  static Array upload(const nb::object& array, const CreationOptions& options, Upload upload_array);

 private:
  static inline thread_local SharedUploads* current_ = nullptr;
  std::set<std::shared_ptr<const Array>> arrays_;
};

}  // namespace treadle::python
