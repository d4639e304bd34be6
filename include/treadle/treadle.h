// All of Treadle.
#pragma once

#include "treadle/array.h"
#include "treadle/compile.h"
#include "treadle/creation.h"
#include "treadle/elementwise.h"
#include "treadle/gradient.h"
#include "treadle/linalg.h"
#include "treadle/manipulation.h"
#include "treadle/nn/functional.h"
#include "treadle/nn/layers.h"
#include "treadle/nn/multihead_attention.h"
#include "treadle/optim.h"
#include "treadle/random.h"
#include "treadle/reduction.h"
#include "treadle/runtime.h"
#include "treadle/variable.h"
