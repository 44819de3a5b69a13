file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(random_generator STATIC ${sources})
target_include_directories(random_generator PUBLIC ..)
target_link_libraries(random_generator PUBLIC carina_commands)

add_executable(random_models main.cpp)
target_link_libraries(random_models PRIVATE random_generator)

if(CARINA_SANITIZERS)
  # Fewer, since each takes several times as long, and others than in the ordinary build.
  add_test(NAME random_models COMMAND random_models 1000 200)
else()
  # The time goes in the engine. This also keeps unoptimised copies of its functions out of the link.
  target_compile_options(random_generator PUBLIC -O1)
  add_test(NAME random_models COMMAND random_models 0 1000)
endif()
