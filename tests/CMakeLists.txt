if(CMAKE_CROSSCOMPILING)
  # Debian ships GoogleTest's source for this.
  set(BUILD_GMOCK OFF CACHE BOOL "")
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -O0 -w)
  add_library(gtest_for_tests ALIAS gtest_main)
else()
  find_package(GTest REQUIRED)
  add_library(gtest_for_tests ALIAS GTest::gtest_main)
endif()
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)

# The time goes into running the references, but into compiling the tests.
file(GLOB support_sources CONFIGURE_DEPENDS reference/*.cc support/*.cc)
add_library(foothill_test_support OBJECT ${support_sources})
target_include_directories(foothill_test_support PUBLIC .)
target_link_libraries(foothill_test_support PUBLIC foothill foothill_tier_list gtest_for_tests)
target_compile_options(foothill_test_support PRIVATE -O2)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
# No public call can be shown another machine's control groups or processor.
add_executable(foothill_tests ${sources} ../src/runtime/host_limits.cc ../src/kernels/hosts.cc)
target_include_directories(foothill_tests PRIVATE ../src)
target_include_directories(foothill_tests SYSTEM PRIVATE ${JSON_INCLUDE_DIR})
target_compile_definitions(foothill_tests PRIVATE FOOTHILL_SOURCE="${PROJECT_SOURCE_DIR}")
target_compile_options(foothill_tests PRIVATE -O0)
target_link_libraries(foothill_tests PRIVATE foothill_test_support)
set_target_properties(foothill_tests foothill_test_support PROPERTIES
  UNITY_BUILD ${FOOTHILL_UNITY} UNITY_BUILD_BATCH_SIZE 10)

set(example ${CMAKE_CURRENT_SOURCE_DIR}/extending/operator)
add_executable(foothill_call_tests extending/call_test.cc ${example}/src/capi/fused.cc
  ${example}/tests/scale_and_sum_test.cc $<TARGET_OBJECTS:foothill_test_support>)
target_include_directories(foothill_call_tests PRIVATE . ${example}/include ${example}/src)
set_source_files_properties(${example}/src/capi/fused.cc PROPERTIES
  COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/extending/entry.h")
target_compile_options(foothill_call_tests PRIVATE -O0)
target_link_libraries(foothill_call_tests PRIVATE foothill_internals gtest_for_tests)

# The linker sends the library's calls of fh::run_tasks to the test, which chooses the tasks' order.
add_executable(foothill_order_tests order/task_order_test.cc $<TARGET_OBJECTS:foothill_test_support>)
target_include_directories(foothill_order_tests PRIVATE .)
target_link_libraries(foothill_order_tests PRIVATE foothill_internals gtest_for_tests)
target_link_options(foothill_order_tests PRIVATE LINKER:--wrap=_ZN2fh9run_tasksEilPFvPKvliES1_)

foreach(program print_best_tier print_support_matrix)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE foothill)
endforeach()

if(FOOTHILL_FUZZ)
  add_executable(foothill_fuzz fuzz/fuzz.cc)
  target_include_directories(foothill_fuzz PRIVATE ../src)
  target_link_libraries(foothill_fuzz PRIVATE foothill)
  target_compile_options(foothill_fuzz PRIVATE -O1)
  target_link_options(foothill_fuzz PRIVATE -fsanitize=fuzzer)
endif()

foreach(shard RANGE 3)
  add_test(NAME suite_${shard} COMMAND foothill_tests --gtest_brief=1)
  set_tests_properties(suite_${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()
add_test(NAME calls COMMAND foothill_call_tests --gtest_brief=1)
add_test(NAME task_orders COMMAND foothill_order_tests --gtest_brief=1)
add_test(NAME installed_use COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/check ${PROJECT_BINARY_DIR})
add_test(NAME tiers_share_nothing COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tiers-share-nothing
  ${PROJECT_BINARY_DIR}/src/CMakeFiles)
add_test(NAME fetched_headers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/fetched-headers
  ${HIGHWAY_INCLUDE_DIR} ${FMT_INCLUDE_DIR})
set_tests_properties(installed_use fetched_headers PROPERTIES LABELS install)
