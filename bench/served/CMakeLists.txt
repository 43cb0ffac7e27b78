# `make bench-served` builds the engines and then names their folder.
if(NOT EXISTS ${FOOTHILL_PEERS}/engines-ready)
  return()
endif()

# name, folder, project within its source
function(add_peer name folder project)
  add_executable(${name} EXCLUDE_FROM_ALL peer.cc)
  target_include_directories(${name} SYSTEM PRIVATE ${FOOTHILL_PEERS}/${folder}/include
    ${FOOTHILL_PEERS}/${folder}/source/vendor/${project}/include)
endfunction()

add_peer(serve_llama ggml llama.cpp)
# The calls that it shares with ik_llama.cpp.
target_compile_options(serve_llama PRIVATE -Wno-deprecated-declarations)
target_link_directories(serve_llama PRIVATE ${FOOTHILL_PEERS}/ggml/build/bin)
target_link_libraries(serve_llama PRIVATE llama ggml ggml-base ggml-cpu)

add_peer(serve_ik_llama ik ik_llama.cpp)
target_compile_definitions(serve_ik_llama PRIVATE FOOTHILL_IK)
target_link_libraries(serve_ik_llama PRIVATE ${FOOTHILL_PEERS}/ik/build/src/libllama.a
  ${FOOTHILL_PEERS}/ik/build/ggml/src/libggml.a OpenMP::OpenMP_CXX)
