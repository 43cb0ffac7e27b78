# Makes an object library of each row of src/kernels/tiers.cmake, and tier_list.h of them all.

macro(tier name)
  cmake_parse_arguments(${name} "LONG_READS" "WIDTH;BASE;SLOW_WITH" "FEATURES;FLAGS;PRODUCTS" ${ARGN})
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

file(GLOB width_sources CONFIGURE_DEPENDS kernels/rowwise/*.cc)
list(APPEND width_sources kernels/table.cc
  kernels/matmul/epilogue.cc kernels/matmul/scales.cc kernels/matmul/strips.cc)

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

  set(product_lines "#define FOOTHILL_PRODUCTS_OF_${name}(product)")
  foreach(entry ${${name}_PRODUCTS})
    string(REGEX MATCH "^([a-z0-9_]+):([0-9]+)-([0-9]*)$" limited ${entry})
    if(NOT limited)
      set(CMAKE_MATCH_1 ${entry})
      set(CMAKE_MATCH_2 0)
    endif()
    if(NOT limited OR NOT CMAKE_MATCH_3)
      set(CMAKE_MATCH_3 INT64_MAX)
    endif()
    list(APPEND sources kernels/matmul/${CMAKE_MATCH_1}.cc)
    string(APPEND product_lines
      " \\\n  product(${name}, ${CMAKE_MATCH_1}, ${CMAKE_MATCH_2}, ${CMAKE_MATCH_3})")
  endforeach()
  if(base)
    string(APPEND product_lines " \\\n  FOOTHILL_PRODUCTS_OF_${base}(product)")
  endif()
  string(APPEND product_macros "${product_lines}\n\n")
  list(JOIN ${name}_FEATURES " " features)
  string(TOLOWER ${${name}_LONG_READS} long_reads)
  string(APPEND tier_lines " \\\n  tier(${name}, \"${features}\", ${${name}_ROOT}, "
    "FOOTHILL_PRODUCTS_OF_${name}, ${long_reads}, \"${${name}_SLOW_WITH}\")")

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

// Each calls product(tier that compiles it, name, least rows, most rows), in order of preference.
${product_macros}// Calls tier(name, features, tier that has its row-wise kernels, products, long reads, slow with),
// worst first.
#define FOOTHILL_TIERS(tier)${tier_lines}
")
add_library(foothill_tier_list INTERFACE)
target_include_directories(foothill_tier_list INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/tiers)
