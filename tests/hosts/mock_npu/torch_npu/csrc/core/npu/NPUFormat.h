#pragma once

namespace at_npu::native {
inline int64_t get_npu_format(const at::Tensor&) { return 2; }
}
