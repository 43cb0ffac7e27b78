find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(foothill_workloads OBJECT arithmetic_probe.cc cases.cc data.cc expert_layer.cc
  memory_probe.cc row_operators.cc workloads.cc ../src/kernels/cpu.cc)
target_include_directories(foothill_workloads PRIVATE ../src)
set_target_properties(foothill_workloads PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(foothill_workloads PUBLIC foothill foothill_tier_list OpenMP::OpenMP_CXX)
target_compile_options(foothill_workloads PUBLIC -O1)

add_executable(foothill_bench main.cc sweep.cc)
target_link_libraries(foothill_bench PRIVATE foothill_workloads)
set_target_properties(foothill_workloads foothill_bench PROPERTIES UNITY_BUILD ${FOOTHILL_UNITY})

add_subdirectory(peers)
add_subdirectory(served)
