// The few metal-cpp calls that a launcher makes. They print what they are given.
#pragma once
#include <cstdio>

namespace NS {
using UInteger = unsigned long;
}

namespace MTL {

struct Size {
    NS::UInteger width, height, depth;
    Size(NS::UInteger width, NS::UInteger height, NS::UInteger depth) : width(width), height(height), depth(depth) {}
};

struct Buffer {
    NS::UInteger bytes;
    NS::UInteger length() const { return bytes; }
};

struct ComputePipelineState {
    NS::UInteger most_threads;
    NS::UInteger threadExecutionWidth() const { return 32; }
    NS::UInteger maxTotalThreadsPerThreadgroup() const { return most_threads; }
};

struct ComputeCommandEncoder {
    void setComputePipelineState(const ComputePipelineState*) {}
    void setBuffer(const Buffer*, NS::UInteger offset, NS::UInteger slot) { printf("%lu:+%lu ", slot, offset); }
    void setBytes(const void* bytes, NS::UInteger length, NS::UInteger slot) {
        printf("%lu:%x/%lu ", slot, *static_cast<const unsigned*>(bytes), length);
    }
    void dispatchThreadgroups(Size grid, Size threads) { printf("%lux%lu ", grid.width, threads.width); }
};

}  // namespace MTL
