#pragma once
#include <functional>

namespace at_npu::native {
struct OpCommand {
    std::function<int()> handler;
    void Name(const char*) {}
    void SetCustomHandler(std::function<int()> given) { handler = given; }
    void Run() { TORCH_CHECK(handler() == 0, "the stub refused"); }
};
}
