foreach(source pack_int4.c swiglu.cc dual_level_matmul.cc)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE foothill)
  # Each checks its own result.
  add_test(NAME example_${name} COMMAND ${name})
endforeach()
