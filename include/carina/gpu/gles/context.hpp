#pragma once

#include <dlfcn.h>
#include <epoxy/egl.h>

#include <memory>
#include <vector>

#include "carina/core/status.hpp"

namespace carina::gpu::gles {

/// libepoxy aborts on its first GL call without this library, which Mesa's EGL does not bring
/// along.
inline bool has_gles_library() {
  return dlopen("libGLESv2.so.2", RTLD_LAZY) != nullptr ||
         dlopen("libGLESv2.so", RTLD_LAZY) != nullptr;
}

/// The EGL displays that need no window: one for each device, or else the default.
inline std::vector<EGLDisplay> all_displays() {
  if (!epoxy_has_egl() || !has_gles_library()) return {};
  std::vector<EGLDisplay> found;
  const auto consider = [&](EGLDisplay display) {
    if (display != EGL_NO_DISPLAY && eglInitialize(display, nullptr, nullptr) == EGL_TRUE) {
      found.push_back(display);
    }
  };
  if (epoxy_has_egl_extension(EGL_NO_DISPLAY, "EGL_EXT_platform_device")) {
    EGLDeviceEXT devices[16];
    EGLint count = 0;
    eglQueryDevicesEXT(16, devices, &count);
    for (int i = 0; i < count; ++i) {
      consider(eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, devices[i], nullptr));
    }
  }
  if (found.empty()) consider(eglGetDisplay(EGL_DEFAULT_DISPLAY));
  return found;
}

/// A GLES 3.1 context without a surface, which is current from its making.
class context {
 public:
  context(EGLDisplay display, EGLContext handle) : display_{display}, handle_{handle} {}
  context(const context&) = delete;
  context& operator=(const context&) = delete;
  ~context() {
    if (eglGetCurrentContext() == handle_) {
      eglMakeCurrent(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
    }
    eglDestroyContext(display_, handle_);
  }

  static result<std::unique_ptr<context>> open(int index) {
    const std::vector<EGLDisplay> found = all_displays();
    if (found.empty())
      return fail("no GLES device was found; are an EGL driver and libGLESv2 installed?");
    if (index < 0 || index >= std::ssize(found)) {
      return fail("there is no GLES device ", index, "; the last is ", found.size() - 1);
    }
    constexpr EGLint wanted[] = {EGL_RENDERABLE_TYPE, EGL_OPENGL_ES3_BIT, EGL_SURFACE_TYPE, 0,
                                 EGL_NONE};
    constexpr EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 3, EGL_CONTEXT_MINOR_VERSION, 1,
                                  EGL_NONE};
    EGLDisplay display = found[index];
    EGLConfig config = nullptr;
    EGLint count = 0;
    eglBindAPI(EGL_OPENGL_ES_API);
    eglChooseConfig(display, wanted, &config, 1, &count);
    EGLContext handle = eglCreateContext(display, config, EGL_NO_CONTEXT, version);
    if (handle == EGL_NO_CONTEXT) {
      return fail("GLES device ", index, " has no GLES 3.1 context (error ", eglGetError(), ')');
    }
    auto made = std::make_unique<context>(display, handle);
    if (eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, handle) == EGL_FALSE) {
      return fail("GLES device ", index, " needs a window (error ", eglGetError(), ')');
    }
    return made;
  }

 private:
  EGLDisplay display_;
  EGLContext handle_;
};

}  // namespace carina::gpu::gles
