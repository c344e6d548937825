// A program that launches PTX on a real GPU through the driver's library, which it finds when it runs.
#pragma once
#include <dlfcn.h>

#include "tilex_host.h"

namespace tilex {

template <class... Arguments>
void driver(const char* kind, const char* name, Arguments... arguments) {
    static void* library = dlopen("libcuda.so.1", RTLD_NOW);
    void* function = library ? dlsym(library, name) : nullptr;
    if (!function) fault("toolchain", "--gpu needs NVIDIA's driver");
    int status = ((int (*)(Arguments...))function)(arguments...);
    if (status == 0) return;
    const char* text = "an unknown error";
    ((int (*)(int, const char**))dlsym(library, "cuGetErrorString"))(status, &text);
    constexpr int illegal_address = 700, misaligned_address = 716;
    fault(status == illegal_address ? "bounds" : status == misaligned_address ? "align" : kind, "CUDA reports: %s", text);
}

// "@ptx" and "@entry" are text, and "@offsets" says where each of the parameters starts in "@arguments".
inline void launch_ptx(char** argv) {
    start(argv);
    int device;
    void *context, *module, *function;
    driver("toolchain", "cuInit", 0u);
    driver("toolchain", "cuDeviceGet", &device, 0);
    driver("toolchain", "cuDeviceGetName", buffer("@device"), int(buffer_bytes("@device")), device);
    driver("toolchain", "cuDevicePrimaryCtxRetain", &context, device);
    driver("toolchain", "cuCtxSetCurrent", context);
    driver("toolchain", "cuModuleLoadData", &module, buffer("@ptx"));
    driver("toolchain", "cuModuleGetFunction", &function, module, buffer("@entry"));
    static uint64_t copies[max_regions];
    char* block = pack_arguments([](const char* name) {
        const Entry* entry = find(buffer_entries, buffer_count, name);
        if (!entry) fault("input", "the inputs have no buffer %s", name);
        const Region& region = regions[entry->integer];
        uint64_t& copy = copies[entry->integer];
        if (!copy && region.bytes) {
            driver("input", "cuMemAlloc_v2", &copy, region.bytes);
            driver("toolchain", "cuMemcpyHtoD_v2", copy, region.data, region.bytes);
        }
        return copy;
    });
    size_t count = buffer_bytes("@offsets") / sizeof(char*);
    char** parameters = (char**)buffer("@offsets");
    for (size_t k = 0; k < count; k++) parameters[k] = block + size_t(parameters[k]);
    auto size = number<unsigned>;
    constexpr int most_dynamic_shared_bytes = 8;
    driver("capacity", "cuFuncSetAttribute", function, most_dynamic_shared_bytes, int(size("@6")));
    driver("capacity", "cuLaunchKernel", function, size("@0"), size("@1"), size("@2"), size("@3"), size("@4"),
           size("@5"), size("@6"), (void*)nullptr, parameters, (void*)nullptr);
    driver("crash", "cuCtxSynchronize");
    for (int k = 0; k < given_regions; k++)
        if (copies[k]) driver("toolchain", "cuMemcpyDtoH_v2", regions[k].data, copies[k], regions[k].bytes);
    finish();
}

}  // namespace tilex
