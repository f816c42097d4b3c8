# Installs the browser library that pages draw with. A build that cannot get it goes on without.
set(PAGE_LIBRARY ${PROJECT_BINARY_DIR}/page_library)
execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/fetch_page_library.py ${PAGE_LIBRARY}
  RESULT_VARIABLE failed
  ERROR_VARIABLE reason)
if(failed)
  message(WARNING "This build will not write .html pages. ${reason}")
else()
  install(DIRECTORY ${PAGE_LIBRARY}/ DESTINATION ns_splat/page/playcanvas)
endif()
