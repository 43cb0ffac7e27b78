find_package(OpenMP REQUIRED COMPONENTS CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include_directories(. ${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${FMT_INCLUDE_DIR} ${HIGHWAY_INCLUDE_DIR})

include(${PROJECT_SOURCE_DIR}/cmake/Tiers.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS *.cc)
list(FILTER core_sources EXCLUDE REGEX "/kernels/(matmul/.*|(rowwise|attention)/[^/]*|table.cc)$")

add_library(foothill_core OBJECT ${core_sources})
target_compile_definitions(foothill_core PRIVATE FMT_HEADER_ONLY FOOTHILL_VERSION="${PROJECT_VERSION}")
target_compile_options(foothill_core PRIVATE $<$<CONFIG:Release>:-O2>)
if(FOOTHILL_FUZZ)
  # The fuzzer explores planning; counters in the kernels would only slow it down.
  target_compile_options(foothill_core PRIVATE -fsanitize=fuzzer-no-link)
endif()
target_link_libraries(foothill_core PRIVATE OpenMP::OpenMP_CXX foothill_tier_list)
# Each file would instantiate much the same templates, so a folder is compiled as one.
set_target_properties(foothill_core PROPERTIES UNITY_BUILD ${FOOTHILL_UNITY} UNITY_BUILD_MODE GROUP)
foreach(source ${core_sources})
  file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  string(REGEX MATCH "^[a-z]+" folder ${path})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()

foreach(part ${FOOTHILL_UNOPTIMIZED})
  set_property(TARGET foothill_${part} APPEND PROPERTY COMPILE_OPTIONS -O0)
endforeach()

# The library's objects, and what code that includes its private headers needs.
add_library(foothill_internals INTERFACE)
target_sources(foothill_internals INTERFACE $<TARGET_OBJECTS:foothill_core> ${tier_objects})
target_include_directories(foothill_internals INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(foothill_internals SYSTEM INTERFACE ${FMT_INCLUDE_DIR})
target_link_libraries(foothill_internals INTERFACE OpenMP::OpenMP_CXX foothill_tier_list)
target_compile_definitions(foothill_internals INTERFACE FMT_HEADER_ONLY)

add_library(foothill SHARED)
target_link_libraries(foothill PRIVATE foothill_internals)
add_library(Foothill::foothill ALIAS foothill)
target_include_directories(foothill INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:include> $<INSTALL_INTERFACE:include/aclnn>)
# nodelete: OpenMP's threads and the fork handlers outlive a dlclose.
target_link_options(foothill PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(foothill PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
