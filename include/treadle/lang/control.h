// Thread indices, variables and control flow on the device. In contrast, C++ `for` and `if` run
// on the host, while the kernel is generated.
#pragma once

#include <functional>

#include "treadle/lang/value.h"

namespace treadle::lang {

inline U32 thread_index() { return U32(emit(Op::ThreadIndex, Type::U32)); }
inline U32 workgroup_index() { return U32(emit(Op::WorkgroupIndex, Type::U32)); }
inline int workgroup_size() { return Builder::get_current().get_workgroup_size(); }
inline const Target& target() { return Builder::get_current().get_target(); }

// `barrier` and `shuffle_xor` require uniform control flow: predicate accesses, do not exit early.
inline void barrier() { emit(Op::Barrier, Type::U32); }
// Returns `value` from thread `thread_index() ^ mask`. `mask` must be below the subgroup size.
Value shuffle_xor(Value value, int mask);

// A mutable variable, private to its thread.
template <class T>
class Var {
 public:
  explicit Var(T initial) : variable_(emit(Op::Declare, initial.get_type(), initial)) {}
  Var(const Var&) = delete;
  Var(Var&&) noexcept = default;
  Var& operator=(const Var&) = delete;
  Var& operator=(Var&&) = delete;
  ~Var() = default;

  T operator*() const { return T(emit(Op::Read, variable_.get_type(), variable_)); }
  Var& operator=(T value) {
    check_type(value, variable_.get_type());
    emit(Op::Assign, value.get_type(), variable_, value);
    return *this;
  }

 private:
  friend class Vars;
  Var(Value array, uint32_t index)
      : variable_(Builder::get_current().emit(Op::Component, array.get_type(), {array.get_id()},
                                              index)) {}

  Value variable_;
};

// An array of variables that are read and assigned together.
class Vars {
 public:
  explicit Vars(const Values& initial);
  // The elements of a declared array.
  explicit Vars(Value array);

  size_t size() const { return variables_.size(); }
  Var<Value>& operator[](size_t i) { return variables_[i]; }
  Values operator*() const;
  Vars& operator=(const Values& values);

 private:
  std::vector<Var<Value>> variables_;
};

using Body = std::function<void()>;

void when(const Bool& condition, const Body& then, const Body& otherwise = {});

// Repeats `step` until it returns true.
void repeat_until(const std::function<Bool()>& step);

// `for (U32 i : range(first, last, step))` runs its body once in C++, and loops on the device.
class Range {
 public:
  Range(U32 first, U32 last, U32 step) : first_(first), last_(last), step_(step) {}

  class Iterator {
   public:
    U32 operator*() const { return *index_; }
    void operator++();
    bool operator==(std::default_sentinel_t /*end*/) const { return !index_; }

   private:
    friend Range;
    std::optional<U32> index_;
    bool is_loop_ = false;
  };
  Iterator begin() const;
  static std::default_sentinel_t end() { return {}; }

 private:
  U32 first_, last_, step_;
};

inline Range range(U32 first, U32 last, U32 step = 1) { return {first, last, step}; }

}  // namespace treadle::lang
