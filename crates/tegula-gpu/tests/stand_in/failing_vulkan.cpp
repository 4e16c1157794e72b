// Stands in front of the Vulkan loader, whose path is LOADER, and fails as real devices do. With
// STAND_IN_LOSES_THE_DEVICE each wait says so. With STAND_IN_DROPS_WORK no kernel runs, and nothing says so.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

using Find = void* (*)(void*, const char*);

static Find find_on_device;

// A lost device runs nothing more. The real one must finish first, or the process would exit under its threads.
static int report_loss(void* device) {
  ((int (*)(void*))find_on_device(device, "vkDeviceWaitIdle"))(device);
  enum { ERROR_DEVICE_LOST = -4 };
  return ERROR_DEVICE_LOST;
}

static void do_nothing() {}

static void* find_or_replace(void* device, const char* wanted) {
  const std::string_view name = wanted;
  if (name.starts_with("vkWait") && getenv("STAND_IN_LOSES_THE_DEVICE")) return (void*)report_loss;
  if (name == "vkCmdDispatch" && getenv("STAND_IN_DROPS_WORK")) return (void*)do_nothing;
  return find_on_device(device, wanted);
}

extern "C" void* vkGetInstanceProcAddr(void* instance, const char* wanted) {
  static const Find find = (Find)dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
  void* found = find(instance, wanted);
  if (std::string_view(wanted) != "vkGetDeviceProcAddr") return found;
  return find_on_device = (Find)found, (void*)find_or_replace;
}
