find_package(OpenMP REQUIRED COMPONENTS CXX)
find_path(FMT_INCLUDE_DIR fmt/format.h)
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h)
if(NOT FMT_INCLUDE_DIR OR NOT HIGHWAY_INCLUDE_DIR)
  message(FATAL_ERROR "Building Foothill needs the headers of Highway and {fmt}. "
    "On Debian or Ubuntu: apt install libhwy-dev libfmt-dev")
endif()

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include_directories(. ${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${FMT_INCLUDE_DIR} ${HIGHWAY_INCLUDE_DIR})

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS *.cc)
file(GLOB simd_sources CONFIGURE_DEPENDS kernels/simd/*.cc)
list(REMOVE_ITEM core_sources ${simd_sources})

add_library(foothill_core OBJECT ${core_sources})
target_compile_definitions(foothill_core PRIVATE FOOTHILL_VERSION="${PROJECT_VERSION}")
target_compile_options(foothill_core PRIVATE $<$<CONFIG:Release>:-O2>)
if(FOOTHILL_FUZZ)
  # The fuzzer explores planning; counters in the kernels would only slow it down.
  target_compile_options(foothill_core PRIVATE -fsanitize=fuzzer-no-link)
endif()
target_link_libraries(foothill_core PRIVATE OpenMP::OpenMP_CXX)
target_precompile_headers(foothill_core PRIVATE <fmt/format.h> <fmt/ranges.h> <optional> <span>)
set(objects $<TARGET_OBJECTS:foothill_core>)

# Call this worst instruction set first. The linker keeps the first copy of an inline function
# that several objects share, and so one that every caller's CPU can run.
macro(add_instruction_set name header)
  add_library(foothill_${name} OBJECT ${simd_sources})
  target_compile_definitions(foothill_${name} PRIVATE
    FOOTHILL_ISA=${name} FOOTHILL_ISA_HEADER="kernels/isa/${header}.h" HWY_DISABLE_PCLMUL_AES)
  # Kernels run with traps masked, and view one scratch buffer as several types.
  target_compile_options(foothill_${name} PRIVATE -fno-trapping-math -fno-strict-aliasing ${ARGN})
  # Without this g++ copies small arrays of vectors through the stack.
  target_compile_options(foothill_${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:--param=sra-max-scalarization-size-Ospeed=512>)
  list(APPEND objects $<TARGET_OBJECTS:foothill_${name}>)
endmacro()

add_instruction_set(portable portable $<$<CONFIG:Release>:-O2> -DHWY_COMPILE_ONLY_EMU128 -DHWY_BROKEN_EMU128=0)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -DHWY_COMPILE_ONLY_STATIC -mavx2 -mfma -mf16c -mbmi -mbmi2 -mtune=haswell)
  add_instruction_set(avx2 avx2 ${avx2})
  # g++ 12 finds its own AVX-512 headers' deliberately undefined vectors suspicious.
  add_instruction_set(avx512 avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
    -mavx512bf16 $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> -Wno-uninitialized)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Highway's functions ask for +crypto, but no kernel uses those instructions.
  add_instruction_set(neon neon -DHWY_COMPILE_ONLY_STATIC -march=armv8-a+crypto)
  add_instruction_set(neon_dot neon -DHWY_COMPILE_ONLY_STATIC -march=armv8.2-a+dotprod+crypto)
endif()

add_library(foothill SHARED ${objects})
if(FOOTHILL_EMBED_FMT)
  target_compile_definitions(foothill_core PRIVATE FMT_HEADER_ONLY)
else()
  find_package(fmt REQUIRED)
  target_link_libraries(foothill PRIVATE fmt::fmt)
endif()
add_library(Foothill::foothill ALIAS foothill)
target_include_directories(foothill INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:include> $<INSTALL_INTERFACE:include/aclnn>)
target_link_libraries(foothill PRIVATE OpenMP::OpenMP_CXX)
# nodelete: OpenMP's threads and the fork handlers outlive a dlclose.
target_link_options(foothill PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(foothill PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
