# For `find_package(Tegula)`. It gives the target `tegula::tegula`, for C and C++.

if(TARGET tegula::tegula)
  return()
endif()

# CMake may have come here through a link, such as /lib for /usr/lib.
get_filename_component(_tegula_here "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_tegula_libdir "${_tegula_here}/../.." ABSOLUTE)
get_filename_component(_tegula_prefix "${_tegula_libdir}@LIBDIR_TO_PREFIX@" ABSOLUTE)

add_library(tegula::tegula SHARED IMPORTED)
set_target_properties(tegula::tegula PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_tegula_prefix}/include")
if(CMAKE_CXX_COMPILER_LOADED)
  set_target_properties(tegula::tegula PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()
if(WIN32)
  set_target_properties(
    tegula::tegula PROPERTIES
    IMPORTED_LOCATION "${_tegula_prefix}/bin/@LIBRARY@"
    IMPORTED_IMPLIB "${_tegula_libdir}/@IMPORT_LIBRARY@"
  )
else()
  set_target_properties(tegula::tegula PROPERTIES IMPORTED_LOCATION "${_tegula_libdir}/@LIBRARY@")
  if(APPLE)
    set_target_properties(tegula::tegula PROPERTIES IMPORTED_SONAME "@rpath/@LIBRARY@")
  else()
    set_target_properties(tegula::tegula PROPERTIES IMPORTED_SONAME "@LIBRARY@")
  endif()
endif()

unset(_tegula_here)
unset(_tegula_libdir)
unset(_tegula_prefix)
