# A user's project, for scripts/test-package. FROM is package, folder or git, and WHERE the folder or the URL.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)
enable_testing()

function(settings_into result)
  get_directory_property(options COMPILE_OPTIONS)
  get_directory_property(definitions COMPILE_DEFINITIONS)
  get_directory_property(includes INCLUDE_DIRECTORIES)
  set(${result} "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}|${CMAKE_MODULE_PATH}|${options}|${definitions}|${includes}"
      PARENT_SCOPE)
endfunction()
settings_into(before)

if(FROM STREQUAL "package")
  find_package(tapewatch 0.1 REQUIRED OPTIONAL_COMPONENTS mpi)
elseif(FROM STREQUAL "folder")
  add_subdirectory(${WHERE} tapewatch)
else()
  include(FetchContent)
  FetchContent_Declare(tapewatch GIT_REPOSITORY ${WHERE} GIT_TAG ${TAG})
  FetchContent_MakeAvailable(tapewatch)
endif()

settings_into(after)
get_target_property(passed_on tapewatch::tapewatch INTERFACE_COMPILE_OPTIONS)
if(NOT before STREQUAL after OR passed_on)
  message(FATAL_ERROR "tapewatch has changed its parent's settings from ${before} to ${after}, or passes on ${passed_on}.")
endif()

find_package(Eigen3 REQUIRED NO_MODULE)
add_executable(fit fit.cpp)
target_link_libraries(fit PRIVATE tapewatch::tapewatch Eigen3::Eigen)
target_compile_options(fit PRIVATE -DIS_CONSUMER -Wall -Wextra -Werror)
if(TARGET tapewatch::mpi)
  target_link_libraries(fit PRIVATE tapewatch::mpi)
  target_compile_definitions(fit PRIVATE WITH_MPI)
endif()

if(NOT FROM STREQUAL "package")  # libtorch/CMakeLists.txt tests the package
  add_executable(classify libtorch/classify.cpp)
  target_link_libraries(classify PRIVATE tapewatch::torch)
  target_compile_options(classify PRIVATE -O0 -Wall -Wextra -Werror)
endif()

if(LIBTORCH)
  add_executable(beside_libtorch beside_libtorch.cpp)
  target_include_directories(beside_libtorch SYSTEM PRIVATE ${LIBTORCH}/include ${LIBTORCH}/include/torch/csrc/api/include)
  # conda's build needs the newer C++ runtime that it comes with.
  file(GLOB torch_libraries ${LIBTORCH}/lib/libtorch_cpu.so ${LIBTORCH}/lib/libc10.so ${LIBTORCH}/lib/libstdc++.so.6)
  target_link_libraries(beside_libtorch PRIVATE tapewatch::tapewatch ${torch_libraries})
endif()
