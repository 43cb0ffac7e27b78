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
  target_include_directories(foothill_peers SYSTEM PRIVATE ${FOOTHILL_PEERS}/source/vendor/llama.cpp/ggml/include)
  target_link_directories(foothill_peers PRIVATE ${FOOTHILL_PEERS}/ggml/bin)
  target_link_libraries(foothill_peers PRIVATE ggml ggml-base ggml-cpu)
endif()

if(EXISTS ${FOOTHILL_PEERS}/onednn)
  target_sources(foothill_peers PRIVATE onednn.cc)
  target_compile_definitions(foothill_peers PRIVATE FOOTHILL_HAS_ONEDNN)
  target_include_directories(foothill_peers SYSTEM PRIVATE ${FOOTHILL_PEERS}/onednn/include)
  target_link_libraries(foothill_peers PRIVATE ${FOOTHILL_PEERS}/onednn/lib/libdnnl.so)
endif()
