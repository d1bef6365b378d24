# Builds the files cpu/*/*.isa.cpp once per instruction set. See Note [Instruction sets] in cpu/runtime/kernels.h.

function(tapewatch_kernels target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "SETTINGS" "SOURCES;FLAGS")
  add_library(${target} OBJECT ${arg_SOURCES})
  tapewatch_library_settings(${target} ${arg_SETTINGS})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen SLEEF::sleef)
  # Eigen gets a namespace per set, so its symbols clash neither with our other builds nor with the user's.
  target_compile_definitions(${target} PRIVATE TW_ISA=${name} TW_ISA_NAME="${name}" Eigen=tapewatch_eigen_${name}
                             EIGEN_DONT_PARALLELIZE EIGEN_NO_DEBUG EIGEN_FAST_MATH=0
                             EIGEN_STACK_ALLOCATION_LIMIT=16384)  # the caller's stack may be small
  # Optimised in every build type: without inlining, the standard library's helpers would be emitted with this set's
  # instructions, under names that baseline code also links to.
  target_compile_options(${target} PRIVATE ${arg_FLAGS} $<IF:$<BOOL:$<TARGET_PROPERTY:TAPEWATCH_IS_SANITIZED>>,-O1,-O3>
                         -fwrapv -fno-math-errno -ffp-contract=fast -fno-lto)
  # g++ warns about the undefined vectors in its own AVX-512 header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  target_sources(tapewatch PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

function(tapewatch_instruction_set name)
  # The sets share their source and compile slowly, so the preset `sanitize` checks only the baseline build.
  if(NOT name STREQUAL "baseline")
    set(settings SETTINGS SLOW_TO_CHECK)
  endif()
  tapewatch_kernels(tapewatch_${name} ${name} FLAGS ${ARGN} ${settings}
                    SOURCES cpu/graph/spmm_kernels.isa.cpp cpu/depthwise/plane_kernels.isa.cpp cpu/reduce/reductions.isa.cpp
                            cpu/gemm/microkernels.isa.cpp cpu/narrow/conversions.isa.cpp cpu/conv/winograd_kernels.isa.cpp
                            cpu/elementwise/random.isa.cpp cpu/sampling/linear_sample.isa.cpp)
  tapewatch_kernels(tapewatch_${name}_formulas ${name} FLAGS ${ARGN} ${settings}
                    SOURCES cpu/gemm/gemv.isa.cpp cpu/linalg/factors.isa.cpp cpu/elementwise/formulas.isa.cpp
                            cpu/reduce/norms.isa.cpp cpu/linalg/orthogonal.isa.cpp)
  # These barely differ between the sets, so clang-tidy reads only their baseline build.
  if(NOT name STREQUAL "baseline")
    set_target_properties(tapewatch_${name}_formulas PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  string(TOUPPER ${name} upper_name)
  set_property(SOURCE cpu/runtime/instruction_sets.cpp APPEND PROPERTY COMPILE_DEFINITIONS TW_HAS_${upper_name})
endfunction()

# No FMA contraction: a fused formula must round after each operation, as the same formula made of separate ops does.
# All passes of grid sampling must also find the same pixels.
set_source_files_properties(cpu/elementwise/formulas.isa.cpp cpu/sampling/linear_sample.isa.cpp cpu/sampling/grid_sample.cpp
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
# The selects vectorise only if both of their sides may be computed.
set_source_files_properties(cpu/narrow/conversions.isa.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# Eigen vectorises these loops itself, and -O3 would only double the build time. With AVX-512, its product
# with a triangle has a fixed buffer of 18 KiB.
set_source_files_properties(cpu/linalg/orthogonal.isa.cpp PROPERTIES COMPILE_OPTIONS
                            "$<$<CONFIG:Release>:-O2>;-UEIGEN_STACK_ALLOCATION_LIMIT;-DEIGEN_STACK_ALLOCATION_LIMIT=20480")

if(NOT TAPEWATCH_ISAS MATCHES "^(all|native)$")
  message(FATAL_ERROR "TAPEWATCH_ISAS must be all or native, and is '${TAPEWATCH_ISAS}'.")
endif()
set(baseline_flags "")
set(avx2_flags -mavx2 -mfma)
set(avx512_flags -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mprefer-vector-width=512)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(TAPEWATCH_INSTRUCTION_SETS baseline)
  # g++ would load all factors of a register tile early, and spill its sums.
  set(baseline_flags $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
elseif(TAPEWATCH_ISAS STREQUAL "all")
  set(TAPEWATCH_INSTRUCTION_SETS baseline avx2 avx512)
else()
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null OUTPUT_VARIABLE macros
                  COMMAND_ERROR_IS_FATAL ANY)
  if(macros MATCHES __AVX512DQ__ AND macros MATCHES __AVX512BW__ AND macros MATCHES __AVX512VL__)
    set(TAPEWATCH_INSTRUCTION_SETS avx512)
  elseif(macros MATCHES __AVX2__ AND macros MATCHES __FMA__)
    set(TAPEWATCH_INSTRUCTION_SETS avx2)
  else()
    set(TAPEWATCH_INSTRUCTION_SETS baseline)
  endif()
endif()
foreach(name IN LISTS TAPEWATCH_INSTRUCTION_SETS)
  tapewatch_instruction_set(${name} ${${name}_flags})
endforeach()
