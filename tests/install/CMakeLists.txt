# A project outside Foothill's own tree.
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES CXX)
find_package(Foothill 0.1 REQUIRED)
add_executable(outside ../../examples/swiglu.cc)
target_link_libraries(outside PRIVATE Foothill::foothill)
