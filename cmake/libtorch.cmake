# Finds libtorch, which the benchmark and the random programs compare with. Sets tapewatch_has_libtorch.

set(TAPEWATCH_LIBTORCH "" CACHE PATH "A libtorch to compare with: the folder with include/torch and lib")
find_path(torch_include torch/csrc/api/include/torch/torch.h HINTS ${TAPEWATCH_LIBTORCH}/include NO_CACHE)
find_library(torch_library torch_cpu HINTS ${TAPEWATCH_LIBTORCH}/lib NO_CACHE)
find_library(c10_library c10 HINTS ${TAPEWATCH_LIBTORCH}/lib NO_CACHE)
if(torch_include AND torch_library AND c10_library)
  set(tapewatch_has_libtorch ON)
elseif(TAPEWATCH_LIBTORCH)
  message(FATAL_ERROR "TAPEWATCH_LIBTORCH=${TAPEWATCH_LIBTORCH} has no include/torch with lib/libtorch_cpu and lib/libc10.")
endif()

function(tapewatch_link_libtorch target)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_include_directories(${target} SYSTEM PRIVATE ${torch_include} ${torch_include}/torch/csrc/api/include)
  # conda's build needs the newer C++ runtime that it comes with.
  find_file(torch_runtime libstdc++.so.6 HINTS ${TAPEWATCH_LIBTORCH}/lib NO_DEFAULT_PATH NO_CACHE)
  target_link_libraries(${target} PUBLIC ${torch_library} ${c10_library} $<$<BOOL:${torch_runtime}>:${torch_runtime}>)
  # libtorch_cuda is needed only for the kernels that it registers, and finds NVIDIA's libraries itself at run time.
  find_library(torch_cuda_library torch_cuda HINTS ${TAPEWATCH_LIBTORCH}/lib NO_DEFAULT_PATH NO_CACHE)
  if(torch_cuda_library)
    target_link_libraries(${target} PUBLIC -Wl,--no-as-needed,--allow-shlib-undefined ${torch_cuda_library})
  endif()
endfunction()
