# The target tapewatch::torch, which has libtorch's headers. It is a library of its own, so that only programs that link
# it find <torch/torch.h>.

# libtorch's other headers all stand for that one.
set(tapewatch_torch_aliases ${PROJECT_BINARY_DIR}/torch_aliases)
foreach(header torch/all torch/autograd torch/cuda torch/data torch/enum torch/mps torch/nn torch/nn/modules torch/nn/pimpl torch/optim torch/script
               torch/serialize torch/serialize/archive torch/types torch/utils torch/version torch/data/example torch/csrc/api/include/torch/torch ATen/ATen ATen/Parallel
               c10/util/Exception c10/util/irange)
  file(CONFIGURE OUTPUT ${tapewatch_torch_aliases}/${header}.h CONTENT "#include <torch/torch.h>\n")
endforeach()
foreach(header extension library)
  file(CONFIGURE OUTPUT ${tapewatch_torch_aliases}/torch/${header}.h
       CONTENT "#error \"tapewatch does not have Python bindings; see docs/libtorch.md\"\n")
endforeach()

file(GLOB torch_sources CONFIGURE_DEPENDS torch/*.cpp)
add_library(tapewatch_torch ${torch_sources})
add_library(tapewatch::torch ALIAS tapewatch_torch)
tapewatch_library_settings(tapewatch_torch)
# Its headers take longer to compile than most of its sources, and it only passes calls on.
set_target_properties(tapewatch_torch PROPERTIES EXPORT_NAME torch UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(tapewatch_torch PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(tapewatch_torch PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/torch/include> $<BUILD_INTERFACE:${tapewatch_torch_aliases}>)
target_link_libraries(tapewatch_torch PUBLIC tapewatch Threads::Threads PRIVATE fmt::fmt)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT TAPEWATCH_INSTALL)
  set_target_properties(tapewatch_torch PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
