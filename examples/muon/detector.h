// Muon tomography. Four panels record each muon's hits, two above a volume and two below. The two tracks give the point
// where it was scattered, and the angle there says how dense the matter is.
#pragma once

#include <tapewatch/tapewatch.h>

struct Experiment {
  tapewatch::Tensor true_hits;  // [muons, 4, 3]
  tapewatch::Tensor noise;      // [muons, 4, 3]: the hits' errors at a resolution of 1
  tapewatch::Tensor centres;    // [voxels, 3]
  tapewatch::Tensor density;    // [voxels]: the ground truth, from 0 to 1
  double voxel_size;
};

// Simulates muons crossing a cube with `edge` voxels along each side, half of which is dense.
Experiment simulate(int64_t muons, int64_t edge, tapewatch::Device device);

// Which parts use a naive loop in place of one batched call.
struct Loops {
  bool over_muons, over_voxels;
};

// The mean squared error of the density that is inferred with panels of these four resolutions.
tapewatch::Tensor imaging_error(const Experiment& experiment, const tapewatch::Tensor& resolution, Loops loops);
