# A project that was written for libtorch, and knows nothing of tapewatch.
cmake_minimum_required(VERSION 3.18)
project(libtorch_consumer CXX)

find_package(Torch REQUIRED)
set(CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS} ${TORCH_CXX_FLAGS}")

add_executable(classify classify.cpp)
target_link_libraries(classify "${TORCH_LIBRARIES}")
set_property(TARGET classify PROPERTY CXX_STANDARD 17)
