# Finds libzip, and defines libzip::zip. Debian 12's own CMake package fails unless the zip tools are installed too.

find_path(libzip_INCLUDE_DIR zip.h)
find_library(libzip_LIBRARY zip)
mark_as_advanced(libzip_INCLUDE_DIR libzip_LIBRARY)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(libzip REQUIRED_VARS libzip_LIBRARY libzip_INCLUDE_DIR REASON_FAILURE_MESSAGE
  "tapewatch needs libzip. Install libzip-dev (Debian, Ubuntu) or libzip (conda-forge), or add its prefix to CMAKE_PREFIX_PATH.")

if(libzip_FOUND AND NOT TARGET libzip::zip)
  add_library(libzip::zip UNKNOWN IMPORTED)
  set_target_properties(libzip::zip PROPERTIES IMPORTED_LOCATION ${libzip_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${libzip_INCLUDE_DIR})
endif()
