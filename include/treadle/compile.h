// `compile` traces a function once for each signature (the shapes, dtypes and devices of its
// arguments). Later calls replay the recorded list of launches.
#pragma once

#include <functional>
#include <memory>
#include <tuple>

#include "treadle/array.h"

namespace treadle {

// A traced function's flattened results, and a binding's description of how they were nested.
struct Outputs {
  Arrays arrays;
  std::shared_ptr<const void> structure{};
  // False if the function had effects that a replay would not repeat. `call` then executes the
  // recorded operations once, and keeps no trace.
  bool is_replayable = true;
};
using FlatFunction = std::function<Outputs(const Arrays&)>;

namespace trace {
class Trace;
}

// The trace cache of one function. It does not own the function, which each call passes as `f`.
class TraceCache {
 public:
  // `tracks_captured_arrays` is true for a C++ function, which may capture arrays. It is false for
  // a language binding, whose arrays are all variables.
  TraceCache() : TraceCache(false) {}
  explicit TraceCache(bool tracks_captured_arrays);

  // Whether a call with `arguments` is inside `grad` or another trace, where it is inlined.
  static bool is_nested(const Arrays& arguments);
  // Whether `x` was computed while a function was traced.
  static bool is_traced(const Array& x);

  // Replays the trace for `arguments`, tracing `f` on a cache miss. Inside `grad` or another trace,
  // returns `f(arguments)`.
  Outputs call(const FlatFunction& f, const Arrays& arguments) const;
  // Traces, tunes and compiles as a first call would, but runs nothing and assigns to no variable.
  void prepare(const FlatFunction& f, const Arrays& arguments) const;
  // Returns the trace that a call would replay, creating it if necessary.
  std::shared_ptr<const trace::Trace> get_trace(const FlatFunction& f,
                                                const Arrays& arguments) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

namespace detail {

// Adapts `f`, which takes N arrays and returns void, `Array`, `Arrays`, or a pair or tuple of
// arrays.
template <std::size_t N, class F>
FlatFunction flatten(F& f) {
  return [&f](const Arrays& arguments) -> Outputs {
    const auto call = [&]<std::size_t... I>(std::index_sequence<I...>) {
      return f(arguments[I]...);
    };
    using Result = decltype(call(std::make_index_sequence<N>{}));
    if constexpr (std::is_void_v<Result>) {
      call(std::make_index_sequence<N>{});
      return {};
    } else if constexpr (std::same_as<Result, Array> || std::same_as<Result, Arrays>) {
      return {Arrays{call(std::make_index_sequence<N>{})}};
    } else {
      return {std::apply([](const auto&... array) { return Arrays{array...}; },
                         call(std::make_index_sequence<N>{}))};
    }
  };
}

template <class Result>
Result unflatten(Arrays&& arrays) {
  if constexpr (std::same_as<Result, Array>) {
    return arrays.front();
  } else if constexpr (std::same_as<Result, Arrays>) {
    return arrays;
  } else if constexpr (!std::is_void_v<Result>) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Result{arrays[I]...};
    }(std::make_index_sequence<std::tuple_size_v<Result>>{});
  }
}

template <class>
using AsArray = const Array&;

}  // namespace detail

template <class F>
class Compiled {
 public:
  explicit Compiled(F f) : f_(std::move(f)) {}

  template <std::convertible_to<Array>... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Result = std::invoke_result_t<const F&, detail::AsArray<Arguments>...>;
    const FlatFunction flat = detail::flatten<sizeof...(Arguments)>(f_);
    return detail::unflatten<Result>(trace_cache_.call(flat, Arrays{Array(arguments)...}).arrays);
  }

  template <std::convertible_to<Array>... Arguments>
  void prepare(const Arguments&... arguments) const {
    trace_cache_.prepare(detail::flatten<sizeof...(Arguments)>(f_), Arrays{Array(arguments)...});
  }

  const TraceCache& get_trace_cache() const { return trace_cache_; }

 private:
  F f_;
  TraceCache trace_cache_{true};
};

// Each call reads the current values of the variables and flags that `f` uses, and replays its
// assignments to variables. A call in which `f` stores an array in external state other than a
// Variable runs eagerly. Reading a traced array to the host inside `f` throws.
template <class F>
Compiled<F> compile(F f) {
  return Compiled<F>(std::move(f));
}

}  // namespace treadle
