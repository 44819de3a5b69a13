add_executable(write_deep_model write_deep_model.cpp)
target_link_libraries(write_deep_model PRIVATE carina_engine)
target_compile_options(write_deep_model PRIVATE -O0)

# Sanitizers see nothing of what happens in the browser.
if(CARINA_SANITIZERS)
  set(page_cases Files)
endif()
foreach(name page progress)
  add_test(NAME report_${name}
           COMMAND ${CARINA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py ${${name}_cases})
  set_tests_properties(report_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 ENVIRONMENT
    "CARINA=$<TARGET_FILE:carina>;WRITE_DEEP_MODEL=$<TARGET_FILE:write_deep_model>")
endforeach()
