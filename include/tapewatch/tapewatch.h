// The whole public API. Names in tapewatch::detail are not part of it.
#pragma once

#include "tapewatch/autograd.h"
#include "tapewatch/cuda.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/error.h"
#include "tapewatch/factories.h"
#include "tapewatch/function.h"
#include "tapewatch/gradcheck.h"
#include "tapewatch/indexing.h"
#include "tapewatch/io.h"
#include "tapewatch/ops.h"
#include "tapewatch/optim.h"
#include "tapewatch/profiler.h"
#include "tapewatch/runtime.h"
#include "tapewatch/shape.h"
#include "tapewatch/tensor.h"
