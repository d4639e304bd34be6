// Declarations for code that refers to devices and buffers, but does not operate on them.
#pragma once

#include <memory>

namespace treadle::runtime {

class Buffer;
class Context;
using BufferPtr = std::shared_ptr<Buffer>;

Context& get_default_context();

}  // namespace treadle::runtime
