// Inlines one kernel into another, for horizontal fusion of independent kernels into one launch.
#pragma once

#include "treadle/lang/value.h"

namespace treadle::lang {

// Emits the code of `kernel` into the current builder, substituting `workgroup_id`, `buffer_slots`
// and `parameters` for its workgroup index, buffers and parameters. Inlined kernels alias their
// shared memory, so each workgroup may run only one of them.
void inline_kernel(const Kernel& kernel, U32 workgroup_id, std::span<const int> buffer_slots,
                   std::span<const Parameter> parameters);

// The bytes of shared memory that `kernels` need when inlined into one kernel.
int get_aliased_shared_bytes(std::span<const Kernel* const> kernels);

}  // namespace treadle::lang
