# Tests of the library embedded in a host program: threads, fork(), small stacks and plug-ins.

add_executable(hosting_tests process_test.cpp)
tapewatch_settings(hosting_tests)
target_link_libraries(hosting_tests PRIVATE test_support OpenMP::OpenMP_CXX)
add_test(NAME hosting COMMAND hosting_tests)
set_tests_properties(hosting PROPERTIES TIMEOUT 600)

# own_plugin links the library. The guests use its copy, and differ only in the source paths compiled into them.
add_library(own_plugin MODULE plugin.cpp)
target_link_libraries(own_plugin PRIVATE tapewatch::tapewatch)
foreach(guest guest_a guest_b)
  configure_file(plugin.cpp ${guest}/plugin.cpp COPYONLY)
  add_library(${guest} MODULE ${CMAKE_CURRENT_BINARY_DIR}/${guest}/plugin.cpp)
  target_include_directories(${guest} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(${guest} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_options(${guest} PRIVATE -fno-gnu-unique)  # or dlclose would leave it loaded
  endif()
endforeach()
add_executable(plugin_host plugin_host.cpp)
target_link_libraries(plugin_host PRIVATE ${CMAKE_DL_LIBS})
foreach(target own_plugin guest_a guest_b plugin_host)
  tapewatch_settings(${target})
  target_compile_options(${target} PRIVATE -O0)
endforeach()
add_test(NAME plugins COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/plugins.sh $<TARGET_FILE:plugin_host> $<TARGET_FILE:own_plugin>
         $<TARGET_FILE:guest_a> $<TARGET_FILE:guest_b>)
