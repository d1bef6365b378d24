cmake_minimum_required(VERSION 3.25)
project(tapewatch VERSION 0.1.0 DESCRIPTION "A tensor autograd engine that times its backward pass" LANGUAGES CXX)

option(TAPEWATCH_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TAPEWATCH_BUILD_PROGRAMS "Build the examples, the benchmark and the command" ${PROJECT_IS_TOP_LEVEL})
option(TAPEWATCH_BUILD_COMMAND "Build the tapewatch command, even without the others" OFF)
option(TAPEWATCH_INSTALL "Add the rules for installing" ${PROJECT_IS_TOP_LEVEL})
option(TAPEWATCH_WERROR "Treat warnings as errors" OFF)
set(TAPEWATCH_SANITIZE OFF CACHE STRING "ON for ASan and UBSan, ALL to have them in what is slow to compile too, or THREAD")
option(TAPEWATCH_UNITY "Compile the files of a folder together, which is faster for one build from scratch" OFF)
option(TAPEWATCH_PREFER_BUNDLE "Take packages from .deps even if the system has them" OFF)
set(TAPEWATCH_CUDA AUTO CACHE STRING "AUTO, ON, OFF, or EMULATED to run the CUDA back end on the CPU for tests")
set(TAPEWATCH_MPI AUTO CACHE STRING "AUTO, ON or OFF: whether there is a target tapewatch::mpi")

include(cmake/compiler.cmake)

# What scripts/bundle-deps has copied, for a machine that lacks the packages.
if(EXISTS ${PROJECT_SOURCE_DIR}/.deps/usr)
  if(TAPEWATCH_PREFER_BUNDLE)
    list(PREPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/usr)
  else()
    list(APPEND CMAKE_SYSTEM_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/usr)
  endif()
endif()

find_package(Eigen3 REQUIRED NO_MODULE)
if(Eigen3_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR "tapewatch needs Eigen 3.4 or later, and found ${Eigen3_VERSION}.")
endif()
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cpp autograd/*.cpp ops/*.cpp cpu/*.cpp profile/*.cpp nn/*.cpp io/*.cpp)
list(FILTER sources EXCLUDE REGEX "(\\.isa|/profile/command/[a-z_]+)\\.cpp$")  # they have targets of their own
add_library(tapewatch ${sources} startup.cpp)
add_library(tapewatch::tapewatch ALIAS tapewatch)
tapewatch_library_settings(tapewatch)
tapewatch_join_sources(tapewatch)
target_include_directories(tapewatch PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tapewatch PUBLIC cxx_std_20)
target_link_libraries(tapewatch PRIVATE fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> OpenMP::OpenMP_CXX
                      Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})

# Outside the kernels, loops run over a few dims. Vectorising those costs more than it saves.
if(NOT TAPEWATCH_UNITY)  # a file with options of its own is compiled alone
  file(GLOB_RECURSE bookkeeping CONFIGURE_DEPENDS core/*.cpp autograd/*.cpp ops/*.cpp)
  set_source_files_properties(${bookkeeping} PROPERTIES COMPILE_OPTIONS
    "$<IF:$<CXX_COMPILER_ID:GNU>,-fno-tree-loop-vectorize;-fno-tree-loop-distribute-patterns,-fno-vectorize>")
endif()

# Square roots and selects only vectorise without errno and traps. Results are the same on every processor.
set_source_files_properties(cpu/elementwise/optimizer_step.cpp PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;-ffp-contract=off")

include(cmake/page.cmake)
include(cmake/instruction_sets.cmake)
include(cmake/cuda.cmake)
include(cmake/mpi.cmake)

if(TAPEWATCH_BUILD_PROGRAMS OR TAPEWATCH_BUILD_COMMAND)
  find_package(CLI11 REQUIRED)
  add_subdirectory(profile/command)
endif()
if(TAPEWATCH_BUILD_PROGRAMS OR TAPEWATCH_BUILD_TESTS)
  include(cmake/libtorch.cmake)
endif()
if(TAPEWATCH_BUILD_PROGRAMS)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(TAPEWATCH_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TAPEWATCH_INSTALL)
  include(cmake/install.cmake)
endif()
