#pragma once

namespace c10_npu {
struct NPUStream {
    void* stream() const { return reinterpret_cast<void*>(77); }
};
inline NPUStream getCurrentNPUStream() { return {}; }
}
