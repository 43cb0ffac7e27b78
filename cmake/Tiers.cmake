# Makes an object library of each row of src/kernels/tiers.cmake, and tier_list.h of them all.

macro(tier name)
  cmake_parse_arguments(${name} "" "WIDTH;BASE" "FEATURES;FLAGS;KERNELS" ${ARGN})
  list(APPEND known_tiers ${name})
endmacro()
include(${PROJECT_SOURCE_DIR}/src/kernels/tiers.cmake)

# The chosen tiers, their bases, and the one that any processor can run.
set(wanted_tiers ${known_tiers})
if(FOOTHILL_TIERS)
  set(wanted_tiers portable)
endif()
foreach(name ${FOOTHILL_TIERS})
  if(NOT name IN_LIST known_tiers)
    message(FATAL_ERROR "FOOTHILL_TIERS has \"${name}\"; each entry must be one of ${known_tiers}")
  endif()
  while(name)
    list(APPEND wanted_tiers ${name})
    set(name ${${name}_BASE})
  endwhile()
endforeach()

file(GLOB width_sources CONFIGURE_DEPENDS kernels/table.cc kernels/rowwise/*.cc
  kernels/attention/*.cc kernels/matmul/common/*.cc)
file(GLOB helpers CONFIGURE_DEPENDS kernels/matmul/*/*.cc)
# Unaligned, a matmul kernel is several percent faster or slower by where the linker puts it.
set_property(SOURCE ${helpers} PROPERTY COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-falign-functions=64;-falign-loops=64;-falign-jumps=32>")
# A file that is named after no walk, such as prepare.cc, serves all the kernels of its folder.
list(FILTER helpers EXCLUDE REGEX "(panels|direct|sweep)[^/]*$")

foreach(name ${known_tiers})
  if(NOT name IN_LIST wanted_tiers)
    continue()
  endif()
  set(base ${${name}_BASE})
  if(base)
    set(sources "")
    set(${name}_ROOT ${${base}_ROOT})
    list(PREPEND ${name}_FEATURES ${${base}_FEATURES})
    list(PREPEND ${name}_FLAGS ${${base}_FLAGS})
  else()
    set(sources ${width_sources})
    set(${name}_ROOT ${name})
  endif()

  string(APPEND kernel_macros "#define FOOTHILL_KERNELS_OF_${name}(kernel)")
  foreach(entry ${${name}_KERNELS})
    string(REGEX REPLACE "^[^:]+$" "\\0:1-" entry ${entry})
    string(REGEX REPLACE "-$" "-INT64_MAX" entry ${entry})
    string(REGEX REPLACE "[/:-]" ";" fields ${entry})
    list(GET fields 0 folder)
    list(GET fields 1 file)
    set(own_helpers ${helpers})
    list(FILTER own_helpers INCLUDE REGEX "/${folder}/[^/]*$")
    list(APPEND sources kernels/matmul/${folder}/${file}.cc ${own_helpers})
    list(JOIN fields ", " fields)
    string(APPEND kernel_macros " \\\n  kernel(${name}, ${fields})")
  endforeach()
  if(base)
    string(APPEND kernel_macros " \\\n  FOOTHILL_KERNELS_OF_${base}(kernel)")
  endif()
  string(APPEND kernel_macros "\n\n")
  list(JOIN ${name}_FEATURES " " features)
  string(APPEND tier_lines
    " \\\n  tier(${name}, \"${features}\", ${${name}_ROOT}, FOOTHILL_KERNELS_OF_${name})")

  add_library(foothill_${name} OBJECT ${sources})
  target_compile_definitions(foothill_${name} PRIVATE FOOTHILL_ISA=${name}
    FOOTHILL_ISA_HEADER="kernels/isa/${${${name}_ROOT}_WIDTH}.h" HWY_DISABLE_PCLMUL_AES)
  # Kernels run with traps masked, and view one scratch buffer as several types. Without the
  # parameter, g++ copies small arrays of vectors through the stack.
  target_compile_options(foothill_${name} PRIVATE -fno-trapping-math -fno-strict-aliasing
    $<$<CXX_COMPILER_ID:GNU>:--param=sra-max-scalarization-size-Ospeed=512> ${${name}_FLAGS})
  # g++ takes a lambda that only prefetches to have no effect, and would drop its calls.
  target_compile_options(foothill_${name} PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-fno-ipa-pure-const;-fno-ipa-modref>")
  if("address" IN_LIST FOOTHILL_SANITIZE)
    # The same checks as calls: unrolled kernels compile much sooner.
    target_compile_options(foothill_${name} PRIVATE
      $<$<CXX_COMPILER_ID:Clang>:-fsanitize-address-outline-instrumentation>)
  endif()
  target_precompile_headers(foothill_${name} PRIVATE kernels/simd/shuffles.h)
  list(APPEND tier_objects $<TARGET_OBJECTS:foothill_${name}>)
endforeach()

file(CONFIGURE OUTPUT tiers/tier_list.h CONTENT "// Generated from src/kernels/tiers.cmake.
#pragma once

// Each calls kernel(tier that compiles it, folder, file, least rows, most rows), best first.
${kernel_macros}// Calls tier(name, features, tier that has its row-wise kernels, macro of its kernels), worst first.
#define FOOTHILL_TIERS(tier)${tier_lines}
")
add_library(foothill_tier_list INTERFACE)
target_include_directories(foothill_tier_list INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/tiers)
