# An install is laid out like the vendor's toolkit, and may be moved as a whole.
include(CMakePackageConfigHelpers)

install(TARGETS foothill EXPORT Foothill LIBRARY DESTINATION lib64)
install(DIRECTORY include/ DESTINATION include)
install(FILES cmake/set_env.sh DESTINATION .)
install(FILES LICENSE DESTINATION share/foothill)

file(CONFIGURE OUTPUT aliases/empty.c CONTENT "")

# Links, not copies: whichever names a program loads, it gets one library with one state.
foreach(name ascendcl nnopbase opapi opapi_math opapi_nn opapi_cv opapi_transformer acl_op_compiler)
  if(SKBUILD)
    # A wheel cannot hold links, but the linker follows a script just as well.
    file(WRITE ${PROJECT_BINARY_DIR}/aliases/lib${name}.so "INPUT(libfoothill.so)\n")
    install(FILES ${PROJECT_BINARY_DIR}/aliases/lib${name}.so DESTINATION lib64)
    # dlopen follows no script, but it does search an empty library's dependencies.
    add_library(loader_${name} MODULE ${PROJECT_BINARY_DIR}/aliases/empty.c)
    target_link_libraries(loader_${name} PRIVATE foothill)
    target_link_options(loader_${name} PRIVATE LINKER:--no-as-needed)
    set_target_properties(loader_${name} PROPERTIES OUTPUT_NAME ${name} INSTALL_RPATH $ORIGIN/..
      LIBRARY_OUTPUT_DIRECTORY loader)
    install(TARGETS loader_${name} LIBRARY DESTINATION lib64/loader)
  else()
    install(CODE "file(CREATE_LINK libfoothill.so
      \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/lib64/lib${name}.so\" SYMBOLIC)")
  endif()
endforeach()

# Debian's CMake does not look in lib64, but every one looks in share.
install(EXPORT Foothill NAMESPACE Foothill:: FILE FoothillConfig.cmake DESTINATION share/cmake/Foothill)
write_basic_package_version_file(FoothillConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/FoothillConfigVersion.cmake DESTINATION share/cmake/Foothill)

configure_file(cmake/foothill.pc.in foothill.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/foothill.pc DESTINATION lib64/pkgconfig)
