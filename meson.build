project('carina', 'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'warning_level=3', 'buildtype=release', 'optimization=2'])

cpp = meson.get_compiler('cpp')
cpp.has_header('boost/hana.hpp', required: true)

carina_dep = declare_dependency(
  include_directories: 'include',
  # Fused multiply-add would make run time round differently from constant evaluation.
  compile_args: '-ffp-contract=off')
meson.override_dependency('carina', carina_dep)

# For a target that compiles a model while it is being built.
carina_constant_evaluation_dep = declare_dependency(
  dependencies: carina_dep,
  compile_args: cpp.get_supported_arguments(
    '-fconstexpr-ops-limit=68719476736', '-fconstexpr-loop-limit=16777216',
    '-fconstexpr-steps=2147483647', '-Wno-overlength-strings'))
meson.override_dependency('carina-constant-evaluation', carina_constant_evaluation_dep)

# Stands in for Arm's driver.
carina_simulated_driver_dep = declare_dependency(
  dependencies: carina_dep,
  sources: 'include/carina/runtime/simulated_driver.cpp')
meson.override_dependency('carina-simulated-driver', carina_simulated_driver_dep)

# Makes NAME.inc, a string literal, from NAME.tflite.
carina_embed = generator(find_program('tools/embed'),
  arguments: '@INPUT@', output: '@BASENAME@.inc', capture: true)

if meson.is_subproject()
  subdir_done()
endif

foreach header : ['flatbuffers/flatbuffers.h', 'CLI/App.hpp', 'nlohmann/json.hpp']
  cpp.has_header(header, required: true)
endforeach

# Reconfigure after adding a file.
sources = run_command('find', 'tools/engine', 'tools/driver', '-name', '*.cpp', check: true)
page = run_command('find', 'tools/driver/report/page', '-type', 'f', check: true)
carina = executable('carina', sources.stdout().split(), carina_embed.process(page.stdout().split()),
  include_directories: 'tools',
  cpp_args: ['-Wshadow', '-DCARINA_VERSION="@0@"'.format(meson.project_version())],
  dependencies: [carina_dep, cpp.find_library('inih', has_headers: 'ini.h'),
                 cpp.find_library('minizip', has_headers: 'minizip/zip.h'), dependency('threads')],
  install: true)

# What `carina run`, `devices` and `tune` start.
opencl = dependency('OpenCL', required: false)
epoxy = dependency('epoxy', required: false)
if opencl.found() and epoxy.found() and cpp.has_header('CL/opencl.hpp')
  gpu_sources = run_command('find', 'tools/gpu', '-name', '*.cpp', check: true)
  executable('carina-gpu', gpu_sources.stdout().split(),
    objects: carina.extract_objects('tools/driver/io.cpp', 'tools/driver/write_files.cpp',
                                    'tools/driver/npy.cpp', 'tools/driver/progress.cpp',
                                    'tools/engine/formats.cpp'),
    include_directories: 'tools',
    cpp_args: '-Wshadow',
    dependencies: [carina_dep, opencl, epoxy, dependency('threads')],
    install: true)
endif
install_subdir('include/carina', install_dir: get_option('includedir'))
import('pkgconfig').generate(name: 'carina', description: 'A compiler for Arm Ethos-U NPUs',
  extra_cflags: '-ffp-contract=off', install_dir: get_option('datadir') / 'pkgconfig')

# The doctest suite is built by CMake; this checks the driver from end to end.
model = files('examples/shapes/shapes.tflite')
compiled = custom_target(
  input: model,
  output: 'shapes_vela.tflite',
  command: [carina, '@INPUT@', '--output-dir', '@OUTDIR@'])
test('the bundled model verifies', carina, args: ['verify', model, compiled], timeout: 300)
