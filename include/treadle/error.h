// The library's exception types. Messages name the operation and the cause.
#pragma once

#include <stdexcept>

namespace treadle {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An invalid shape, size or argument value.
struct ValueError : Error {
  using Error::Error;
};

// A dtype that the operation does not support.
struct TypeError : Error {
  using Error::Error;
};

// An index or axis out of range.
struct IndexError : Error {
  using Error::Error;
};

// The device is out of memory, or an array is larger than the device can address.
struct MemoryError : Error {
  using Error::Error;
};

// No device could be opened, or the one in use failed.
struct DeviceError : Error {
  using Error::Error;
};

}  // namespace treadle
