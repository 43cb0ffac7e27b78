find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  module.cc operators.cc replay.cc workspace.cc)
get_target_property(nanobind_library _core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE -w)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)  # For the table of operators.
target_link_libraries(_core PRIVATE foothill)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/prefix/lib64)
if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION ${SKBUILD_PLATLIB_DIR}/foothill)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/src/order/
    DESTINATION ${SKBUILD_PLATLIB_DIR}/foothill/torch_npu/_device/native)
endif()

# Python reads a .pth file only from the top of site-packages.
if(SKBUILD)
  install(FILES ../foothill_autoload.py ../foothill_autoload.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()
