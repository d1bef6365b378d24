# Configures only if the CUDA Toolkit and cuDNN are found. The scripts use it to choose what to build.
cmake_minimum_required(VERSION 3.25)
project(cuda_probe LANGUAGES CXX)
set(TAPEWATCH_CUDA ON CACHE STRING "")
include(../find_cuda.cmake)
