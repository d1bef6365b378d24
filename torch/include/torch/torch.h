// libtorch's API on tapewatch. See docs/libtorch.md.
#pragma once

// Programs rely on libtorch's header to include these, and those that the headers below include.
#include <algorithm>
#include <atomic>
#include <cassert>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <limits>
#include <list>
#include <mutex>
#include <queue>
#include <random>
#include <set>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "torch/data/dataloader.h"
#include "torch/data/datasets.h"
#include "torch/data/transforms.h"
#include "torch/nn/containers.h"
#include "torch/nn/functional.h"
#include "torch/nn/init.h"
#include "torch/nn/layers.h"
#include "torch/nn/sequences.h"
#include "torch/ops.h"
#include "torch/optimizers.h"
#include "torch/settings.h"
#include "torch/unsupported.h"
