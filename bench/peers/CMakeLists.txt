# foothill_cases has only our own cases, for `make bench-python`.
foreach(name foothill_cases foothill_peers)
  add_library(${name} MODULE EXCLUDE_FROM_ALL bridge.cc)
  target_include_directories(${name} PRIVATE ..)
  target_link_libraries(${name} PRIVATE foothill_workloads)
endforeach()

# `make bench-peers` installs the peers and then names their folder.
if(EXISTS ${FOOTHILL_PEERS}/ggml)
  target_sources(foothill_peers PRIVATE ggml.cc)
  target_compile_definitions(foothill_peers PRIVATE FOOTHILL_HAS_GGML)
  target_include_directories(foothill_peers SYSTEM PRIVATE ${FOOTHILL_PEERS}/ggml/include)
  target_link_directories(foothill_peers PRIVATE ${FOOTHILL_PEERS}/ggml/build/bin)
  target_link_libraries(foothill_peers PRIVATE ggml ggml-base ggml-cpu)
endif()

if(EXISTS ${FOOTHILL_PEERS}/ik)
  add_library(foothill_ik SHARED EXCLUDE_FROM_ALL ik.cc)
  target_include_directories(foothill_ik PRIVATE ..)
  target_include_directories(foothill_ik SYSTEM PRIVATE
    ${FOOTHILL_PEERS}/ik/include ${FOOTHILL_PEERS}/ik/source/vendor/ik_llama.cpp/ggml/src)
  target_link_libraries(foothill_ik PRIVATE
    ${FOOTHILL_PEERS}/ik/build/ggml/src/libggml.a foothill OpenMP::OpenMP_CXX)
  target_link_options(foothill_ik PRIVATE LINKER:--exclude-libs,ALL)
  target_compile_definitions(foothill_peers PRIVATE FOOTHILL_HAS_IK)
  target_link_libraries(foothill_peers PRIVATE foothill_ik)
endif()

if(EXISTS ${FOOTHILL_PEERS}/onednn)
  target_sources(foothill_peers PRIVATE onednn.cc)
  target_compile_definitions(foothill_peers PRIVATE FOOTHILL_HAS_ONEDNN)
  target_include_directories(foothill_peers SYSTEM PRIVATE ${FOOTHILL_PEERS}/onednn/include)
  target_link_libraries(foothill_peers PRIVATE ${FOOTHILL_PEERS}/onednn/lib/libdnnl.so)
endif()
