find_package(OpenMP REQUIRED COMPONENTS CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include_directories(. ${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${FMT_INCLUDE_DIR} ${HIGHWAY_INCLUDE_DIR})

include(${PROJECT_SOURCE_DIR}/cmake/Tiers.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS *.cc)
list(FILTER core_sources EXCLUDE REGEX "/kernels/(matmul/[^/]*|rowwise/[^/]*|table.cc)$")

add_library(foothill_core OBJECT ${core_sources})
target_compile_definitions(foothill_core PRIVATE FOOTHILL_VERSION="${PROJECT_VERSION}")
target_compile_options(foothill_core PRIVATE $<$<CONFIG:Release>:-O2>)
if(FOOTHILL_FUZZ)
  # The fuzzer explores planning; counters in the kernels would only slow it down.
  target_compile_options(foothill_core PRIVATE -fsanitize=fuzzer-no-link)
endif()
target_link_libraries(foothill_core PRIVATE OpenMP::OpenMP_CXX foothill_tier_list)
target_precompile_headers(foothill_core PRIVATE <fmt/format.h> <fmt/ranges.h> <optional> <span>)

add_library(foothill SHARED $<TARGET_OBJECTS:foothill_core> ${tier_objects})
# Compiling {fmt} in doubles the time that the core takes to build.
find_package(fmt QUIET)
if(FOOTHILL_EMBED_FMT OR fmt_is_fetched OR NOT fmt_FOUND)
  target_compile_definitions(foothill_core PRIVATE FMT_HEADER_ONLY)
else()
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
