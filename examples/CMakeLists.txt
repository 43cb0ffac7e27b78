add_executable(pack_int4 pack_int4.c)
add_executable(graph graph.cc)
add_executable(swiglu swiglu.cc)
add_executable(dual_level_matmul dual_level_matmul.cc)
add_executable(foothill_demo demo/blocks.cc demo/experts.cc demo/host.cc demo/layers.cc
  demo/main.cc)
set_target_properties(foothill_demo PROPERTIES UNITY_BUILD ${FOOTHILL_UNITY})

# Each checks its own result, and shows that a correct program trips nothing in checked mode.
foreach(name pack_int4 graph swiglu dual_level_matmul foothill_demo)
  target_link_libraries(${name} PRIVATE foothill)
  add_test(NAME example_${name} COMMAND ${name})
  set_tests_properties(example_${name} PROPERTIES
    ENVIRONMENT FOOTHILL_CHECK=1 FAIL_REGULAR_EXPRESSION "foothill: warning")
endforeach()
