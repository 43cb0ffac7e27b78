find_package(GTest REQUIRED)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc reference/*.cc support/*.cc)
add_executable(foothill_tests ${sources})
target_include_directories(foothill_tests PRIVATE .)
target_include_directories(foothill_tests SYSTEM PRIVATE ${JSON_INCLUDE_DIR})
target_compile_definitions(foothill_tests PRIVATE FOOTHILL_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(foothill_tests PRIVATE foothill GTest::gtest_main)
target_precompile_headers(foothill_tests PRIVATE <gtest/gtest.h> <functional> <random> <span>)
# The time goes into compiling the tests, and into running the references.
file(GLOB cases *_test.cc)
target_compile_options(foothill_tests PRIVATE -O0)
list(REMOVE_ITEM sources ${cases})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

add_test(NAME operators COMMAND foothill_tests --gtest_brief=1)
