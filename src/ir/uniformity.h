// Uniformity analysis. A barrier or shuffle in divergent control flow hangs or is undefined.
#pragma once

#include "treadle/lang/ir.h"

namespace treadle::lang {

// Throws if a barrier or shuffle is under a condition that may differ within a workgroup.
void check_uniformity(const Kernel& kernel);

}  // namespace treadle::lang
