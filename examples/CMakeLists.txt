# Each folder but `common` is one program. Examples use only the public API.
file(GLOB common_sources CONFIGURE_DEPENDS common/*.cpp)
add_library(examples_common STATIC ${common_sources})
tapewatch_settings(examples_common)
target_link_libraries(examples_common PUBLIC tapewatch::tapewatch CLI11::CLI11)

foreach(example volume depthwise muon custom_op)
  file(GLOB example_sources CONFIGURE_DEPENDS ${example}/*.cpp)
  add_executable(${example} ${example_sources})
  tapewatch_settings(${example})
  target_link_libraries(${example} PRIVATE examples_common)
endforeach()

if(tapewatch_cuda_mode STREQUAL "ON")
  target_sources(custom_op PRIVATE custom_op/soft_clip.cu)
  target_compile_definitions(custom_op PRIVATE WITH_NVCC)
endif()
