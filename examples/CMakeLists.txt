# Each folder is one program. Examples use only the public API.
foreach(example volume)
  file(GLOB example_sources CONFIGURE_DEPENDS ${example}/*.cpp)
  add_executable(${example} ${example_sources})
  tapewatch_settings(${example})
  target_link_libraries(${example} PRIVATE tapewatch::tapewatch CLI11::CLI11)
endforeach()
