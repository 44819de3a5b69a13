enable_language(C)
set(CMAKE_C_STANDARD 99)
set(here ${CMAKE_CURRENT_BINARY_DIR})

add_executable(write_networks write_networks.cpp)
target_link_libraries(write_networks PRIVATE carina_commands)
target_compile_options(write_networks PRIVATE -O0)
add_custom_command(COMMAND write_networks DEPENDS write_networks
  OUTPUT running_total.tflite recurrent.tflite with_remainder.tflite two_layers.tflite)

add_executable(runtime runtime.cpp)
target_link_libraries(runtime PRIVATE carina_test_support carina_engine simulated_npu)
target_include_directories(runtime PRIVATE $<$<COMPILE_LANGUAGE:C>:${CMAKE_CURRENT_SOURCE_DIR}/c_driver>)
set(header FORMAT header BOARD corstone_300)
carina_add_model(runtime running_total ${here}/running_total.tflite ${header} EFFORT 0)
carina_add_model(runtime recurrent ${here}/recurrent.tflite ${header})
carina_add_model(runtime with_remainder ${here}/with_remainder.tflite ${header} ALLOW_CPU_OPERATORS)
carina_add_model(runtime two_layers ${here}/two_layers.tflite FORMAT header BOARD nxp_imx93)
carina_add_model(runtime running_total_c ${here}/running_total.tflite FORMAT c)
carina_add_model(runtime recurrent_c ${here}/recurrent.tflite FORMAT c)
add_test(NAME firmware_runtime COMMAND runtime)

add_executable(c_example ${PROJECT_SOURCE_DIR}/examples/c/main.c)
target_link_libraries(c_example PRIVATE simulated_npu)
target_include_directories(c_example PRIVATE c_driver)
carina_add_model(c_example shapes ${PROJECT_SOURCE_DIR}/examples/shapes/shapes.tflite
                 FORMAT c BOARD corstone_300)
add_test(NAME c_example COMMAND c_example)

set(Clang_shows_all -ferror-limit=0)
foreach(family IN LISTS compiler_families)
  set(check ${compiler_${family}} ${plain_flags} ${CARINA_${family}_CONSTEXPR_FLAGS} -fsyntax-only)
  add_test(NAME firmware_same_as_driver_on_${family}
    COMMAND ${check} -I${here}/carina_models/runtime ${CMAKE_CURRENT_SOURCE_DIR}/same_as_driver.cpp)
  add_test(NAME firmware_mistakes_on_${family}
    COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${check};${${family}_shows_all}"
            -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cxx
            -P ${CMAKE_CURRENT_SOURCE_DIR}/expect_errors.cmake)
endforeach()

if(CARINA_SANITIZERS)
  return()  # The rest are projects of their own.
endif()

list(JOIN CARINA_${CMAKE_CXX_COMPILER_ID}_CONSTEXPR_FLAGS " " constexpr_flags)
function(add_script_tests script)
  foreach(case IN LISTS ARGN)
    add_test(NAME ${script}_${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh ${case}
                                            ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    set_tests_properties(${script}_${case} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 ENVIRONMENT
      "CXX=${CMAKE_CXX_COMPILER};CONSTEXPR_FLAGS=${constexpr_flags};CARINA_HANA_DIR=${CARINA_HANA_DIR}")
  endforeach()
endfunction()
add_script_tests(packages installed fetched meson_subproject single_header)
add_script_tests(cortex_m55 firmware footprint)
