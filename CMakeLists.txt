cmake_minimum_required(VERSION 3.22)
project(Foothill VERSION 0.1.0 LANGUAGES C CXX)

option(FOOTHILL_DEVELOP "Also build the tests, benchmarks and examples" OFF)
option(FOOTHILL_WERROR "Treat warnings as errors" OFF)
option(FOOTHILL_FUZZ "Also build the libFuzzer target; needs clang" OFF)
option(FOOTHILL_PYTHON "Also build the Python extension; needs nanobind" OFF)
option(FOOTHILL_UNITY "Compile several files as one, which is quicker from scratch" ON)
set(FOOTHILL_TIERS "" CACHE STRING "The tiers to build, with their bases; empty for all")
set(FOOTHILL_UNOPTIMIZED "" CACHE STRING "For short test runs: \"core\" or tiers, to build at -O0")
set(FOOTHILL_SANITIZE "" CACHE STRING "A list of sanitizers")

set(oldest_GNU 11)
set(oldest_Clang 14)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${oldest_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION}; Foothill needs "
    "g++ ${oldest_GNU} or clang ${oldest_Clang}, or a newer one. Install one, and name it in CXX")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Every rounding is spelled out in the source, so the compiler must not fuse any.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
if(FOOTHILL_WERROR)
  add_compile_options(-Werror)
endif()
foreach(sanitizer ${FOOTHILL_SANITIZE})
  add_compile_options(-fsanitize=${sanitizer} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${sanitizer})
endforeach()

include(cmake/Dependencies.cmake)
add_subdirectory(src)
include(cmake/Install.cmake)

# pip builds the extension module through scikit-build-core, and `make lint` reads its flags.
if(SKBUILD OR FOOTHILL_PYTHON)
  add_subdirectory(python/bindings)
endif()

if(FOOTHILL_DEVELOP)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
