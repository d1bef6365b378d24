# Each folder is one program. Examples use only the public API.
foreach(example volume muon custom_op)
  file(GLOB example_sources CONFIGURE_DEPENDS ${example}/*.cpp)
  add_executable(${example} ${example_sources})
  tapewatch_settings(${example})
  target_link_libraries(${example} PRIVATE tapewatch::tapewatch CLI11::CLI11)
endforeach()

if(tapewatch_cuda_mode STREQUAL "ON")
  target_sources(custom_op PRIVATE custom_op/soft_clip.cu)
  target_compile_definitions(custom_op PRIVATE WITH_NVCC)
endif()
