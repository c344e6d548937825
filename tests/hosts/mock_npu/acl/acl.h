// A mock of as much of ACL as a binding uses.
#pragma once
#include <cstdint>

enum aclDeviceInfo { ACL_DEVICE_INFO_AI_CORE_NUM, ACL_DEVICE_INFO_VECTOR_CORE_NUM };
enum { ACL_SUCCESS = 0, ACL_FORMAT_NCHW = 0, ACL_FORMAT_ND = 2, ACL_FORMAT_NCDHW = 30 };

inline int aclGetDeviceCapability(uint32_t, aclDeviceInfo kind, int64_t* count) {
    *count = kind == ACL_DEVICE_INFO_AI_CORE_NUM ? 3 : 6;
    return ACL_SUCCESS;
}
