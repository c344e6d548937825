// The macros of the vendor's compiler and headers. Those that describe a kernel are left for the translation to find.
#pragma once
#include "../../include/limits_macros.h"
#define __CCE_AICORE__ 220
#define __NPU_ARCH__ 2201
#define __DAV_C220_VEC__ 1
#define __DAV_VEC__ 1
#define __aicore__
#define __host__
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __forceinline__ inline
#define __schedmode__(...)
#define __mix__(cubes, vectors) tilex_mix_##cubes##_##vectors
#define GM_ADDR uint8_t*
#define ASCEND_IS_AIV (g_coreType == AscendC::AIV)
#define ASCEND_IS_AIC (g_coreType == AscendC::AIC)
#define ASCEND_IS_NOT_AIV (g_coreType != AscendC::AIV)
#define ASCEND_IS_NOT_AIC (g_coreType != AscendC::AIC)
#define likely(x) (x)
#define unlikely(x) (x)
#define ASSERT(...)
#define ASCENDC_ASSERT(...)
#define assert(...)
#define ascendc_assert(...)
#define PRINTF(...)
#define BEGIN_TILING_DATA_DEF(name) struct name {
#define TILING_DATA_FIELD_DEF(type, name) type name;
#define TILING_DATA_FIELD_DEF_ARR(type, size, name) type name[size];
#define TILING_DATA_FIELD_DEF_STRUCT(type, name) type name;
#define END_TILING_DATA_DEF };
#define REGISTER_TILING_DATA_CLASS(...)
#define REGISTER_TILING_FOR_TILINGKEY(...)
#define GET_TILING_DATA_WITH_STRUCT(type, name, pointer) type name = *(const type*)(pointer)
#define GET_TILING_DATA(name, pointer) GET_TILING_DATA_WITH_STRUCT(tilex_tiling_type, name, pointer)
#define GET_TILING_DATA_MEMBER(type, member, name, pointer) auto name = ((const type*)(pointer))->member
#define TILING_KEY_IS(key) (AscendC::model::tiling_key() == (key))
