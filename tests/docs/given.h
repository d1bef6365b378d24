// The names that the docs' samples use without introducing them. The samples are compiled, and not linked.
#pragma once

#include <tapewatch/catch2.h>
#include <tapewatch/eigen.h>
#include <tapewatch/tapewatch.h>

#include <filesystem>
#include <iostream>

#include "core/kernels/unary_functors.h"

namespace tw = tapewatch;
using tw::detail::functors::PromotesToFloat;  // NOLINT(misc-unused-using-decls)
using tw::detail::functors::Reads;            // NOLINT(misc-unused-using-decls)

extern tw::Tensor x, y, w, weight, bias, expected, loss, hits, rows, mask, values, keys, queries;
extern tw::Tensor edge_index, eye, target, points, colours, photo;
extern int64_t num_nodes, channels, steps, count;
extern tw::Device device;

tw::Tensor model(const tw::Tensor& input);
tw::Tensor block(const tw::Tensor& input, const tw::Tensor& weights);
tw::Tensor reconstruct(const tw::Tensor& measured);
tw::Tensor batch_for(int rank, int ranks);
tw::Tensor loss_of(const tw::Tensor& batch);
Eigen::MatrixXf load_samples();
void train_one_step();

#ifdef WITH_KERNELS
#include "cuda/runtime/kernel.cuh"
using tw::detail::gpu::thread_number;
extern tw::detail::gpu::StreamGuard guard;
extern float* data;
#endif
