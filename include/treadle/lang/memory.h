// Global buffers and shared memory arrays. An element is a scalar or a vector of 2 or 4 components,
// loaded or stored in one access (two for 32 bytes). Indices count elements.
#pragma once

#include "treadle/lang/value.h"

namespace treadle::lang {

class Pointer {
 public:
  // The buffer that the caller binds to `slot`. A slot cannot be both an input and an output.
  static Pointer make_input(int slot, Type type, int width = 1);
  static Pointer make_output(int slot, Type type, int width = 1);

  Values load(U32 index) const;
  void store(U32 index, const Values& components) const;
  // Other threads may store the element's other components concurrently.
  void store_component(U32 index, U32 component, Value value) const;

  // These require scalar U32 elements.
  void atomic_and(U32 index, U32 mask) const;
  void atomic_or(U32 index, U32 mask) const;
  void atomic_max(U32 index, U32 value) const;
  void atomic_add(U32 index, U32 value) const;
  // Interprets the U32 element as a float.
  void atomic_add(U32 index, F32 value) const;

  // The index in `Kernel::buffers`.
  uint32_t get_buffer_index() const { return buffer_index_; }

 protected:
  explicit Pointer(const BufferDecl& buffer);

 private:
  // These two access the declared buffer, whose elements are words if `type_` is 64-bit.
  Values load_vector(U32 index) const;
  void store_vector(U32 index, const Values& components) const;
  int get_vectors_per_element() const { return is_64_bit(type_) && width_ == 4 ? 2 : 1; }
  Id clamp_index(U32 index) const;
  Id emit_write(Op op, std::initializer_list<Id> operands) const;

  Type type_;
  int width_;
  BufferDecl buffer_;
  uint32_t buffer_index_;
};

// An array in shared (workgroup) memory. It is uninitialized.
class Shared : public Pointer {
 public:
  Shared(Type type, int length, int width = 1);
  Shared(const Shared&) = delete;
  Shared(Shared&&) noexcept = default;
  Shared& operator=(const Shared&) = delete;
  Shared& operator=(Shared&&) = delete;
  ~Shared() = default;
};

}  // namespace treadle::lang
