# Finds CUDA as TAPEWATCH_CUDA asks. Sets tapewatch_cuda_mode to ON, OFF or EMULATED, and tapewatch_cuda_includes.

string(TOUPPER "${TAPEWATCH_CUDA}" tapewatch_cuda_mode)
if(NOT tapewatch_cuda_mode MATCHES "^(AUTO|ON|OFF|EMULATED)$")
  message(FATAL_ERROR "TAPEWATCH_CUDA must be AUTO, ON, OFF or EMULATED, and is '${TAPEWATCH_CUDA}'.")
endif()
if(tapewatch_cuda_mode STREQUAL "OFF")
  return()
endif()

# Sets `problem` to what is missing, or to nothing.
function(tapewatch_find_cuda problem)
  if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR CUDAToolkit_VERSION VERSION_LESS 12)
    set(${problem} "no CUDA Toolkit 12 or later was found; put its nvcc on the PATH or set CUDAToolkit_ROOT" PARENT_SCOPE)
    return()
  endif()

  # pip's wheels, such as those that come with PyTorch, have no unversioned names.
  execute_process(COMMAND python3 -c "import nvidia; print(';'.join(nvidia.__path__), end='')"
                  OUTPUT_VARIABLE wheels ERROR_QUIET)
  set(major ${CUDAToolkit_VERSION_MAJOR})
  set(roots ${CUDNN_ROOT} $ENV{CUDNN_ROOT} ${CUDAToolkit_BIN_DIR}/.. ${CUDAToolkit_TARGET_DIR})
  foreach(folder IN LISTS wheels)
    list(APPEND roots ${folder}/cudnn ${folder}/cu${major} ${folder}/cublas ${folder}/cusolver)
  endforeach()
  find_path(TAPEWATCH_CUDNN_INCLUDE cudnn_graph.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(TAPEWATCH_CUDNN_LIBRARY libcudnn.so.9 HINTS ${TAPEWATCH_CUDNN_INCLUDE}/.. ${roots} PATH_SUFFIXES lib lib64)
  find_path(TAPEWATCH_CUBLAS_INCLUDE cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${roots} PATH_SUFFIXES include)
  find_library(TAPEWATCH_CUBLAS_LIBRARY libcublas.so.${major} HINTS ${CUDAToolkit_LIBRARY_DIR} ${roots}
               PATH_SUFFIXES lib lib64)
  find_path(TAPEWATCH_CUSOLVER_INCLUDE cusolverDn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${roots} PATH_SUFFIXES include)
  math(EXPR cusolver_major "${major} - 1")
  find_library(TAPEWATCH_CUSOLVER_LIBRARY libcusolver.so.${cusolver_major} HINTS ${CUDAToolkit_LIBRARY_DIR} ${roots}
               PATH_SUFFIXES lib lib64)
  find_path(TAPEWATCH_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${roots} PATH_SUFFIXES include)
  # Optional: the benchmark compares with cuSPARSE, and a test checks the timer against CUPTI.
  find_path(TAPEWATCH_CUSPARSE_INCLUDE cusparse.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${roots} PATH_SUFFIXES include)
  find_library(TAPEWATCH_CUSPARSE_LIBRARY libcusparse.so.12 HINTS ${CUDAToolkit_LIBRARY_DIR} ${roots} PATH_SUFFIXES lib lib64)
  find_path(TAPEWATCH_CUPTI_INCLUDE cupti_activity.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${roots}
            PATH_SUFFIXES include extras/CUPTI/include)
  find_library(TAPEWATCH_CUPTI_LIBRARY libcupti.so.${major} HINTS ${CUDAToolkit_LIBRARY_DIR} ${roots}
               PATH_SUFFIXES lib lib64 extras/CUPTI/lib64)
  if(NOT TAPEWATCH_CUDNN_INCLUDE OR NOT TAPEWATCH_CUDNN_LIBRARY)
    set(${problem} "cuDNN 9 was not found; set CUDNN_ROOT, or run: pip install nvidia-cudnn-cu${major}" PARENT_SCOPE)
  elseif(NOT TAPEWATCH_CUBLAS_INCLUDE OR NOT TAPEWATCH_CUBLAS_LIBRARY OR NOT TAPEWATCH_NVTX_INCLUDE)
    set(${problem} "the CUDA Toolkit lacks cuBLAS or NVTX; install them" PARENT_SCOPE)
  elseif(NOT TAPEWATCH_CUSOLVER_INCLUDE OR NOT TAPEWATCH_CUSOLVER_LIBRARY)
    set(${problem} "the CUDA Toolkit lacks cuSOLVER; install it" PARENT_SCOPE)
  else()
    set(${problem} "" PARENT_SCOPE)
  endif()
endfunction()

find_package(CUDAToolkit QUIET)
tapewatch_find_cuda(cuda_problem)

# nvcc refuses host compilers that are newer than itself, and we refuse old cards. AUTO must not fail for either.
if(NOT cuda_problem AND tapewatch_cuda_mode STREQUAL "AUTO" AND NOT TAPEWATCH_NVCC_WORKS)
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(nvcc_target -arch=native)
  else()
    set(nvcc_target -arch=sm_75)
  endif()
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 ${nvcc_target} -x cu -c
                          /dev/null -include ${CMAKE_CURRENT_LIST_DIR}/../cuda/runtime/portable.cuh
                          -o ${PROJECT_BINARY_DIR}/nvcc_check.o
                  RESULT_VARIABLE nvcc_status OUTPUT_QUIET ERROR_VARIABLE nvcc_output)
  if(nvcc_status EQUAL 0)
    set(TAPEWATCH_NVCC_WORKS TRUE CACHE INTERNAL "")
  else()
    string(REGEX MATCH "(error|fatal)[^\n]*" nvcc_error "${nvcc_output}")
    set(cuda_problem "nvcc does not work with ${CMAKE_CXX_COMPILER} or with this GPU (${nvcc_error})")
  endif()
endif()

if(cuda_problem AND tapewatch_cuda_mode STREQUAL "AUTO")
  message(STATUS "tapewatch is built without CUDA: ${cuda_problem}.")
  set(tapewatch_cuda_mode OFF)
elseif(cuda_problem)
  message(FATAL_ERROR "TAPEWATCH_CUDA=${TAPEWATCH_CUDA}, but ${cuda_problem}.")
else()
  string(REPLACE AUTO ON tapewatch_cuda_mode ${tapewatch_cuda_mode})
  set(tapewatch_cuda_includes ${CUDAToolkit_INCLUDE_DIRS} ${TAPEWATCH_CUDNN_INCLUDE} ${TAPEWATCH_CUBLAS_INCLUDE}
      ${TAPEWATCH_CUSOLVER_INCLUDE} ${TAPEWATCH_NVTX_INCLUDE} ${TAPEWATCH_CUSPARSE_INCLUDE} ${TAPEWATCH_CUPTI_INCLUDE})
  list(FILTER tapewatch_cuda_includes EXCLUDE REGEX "-NOTFOUND$")
endif()
