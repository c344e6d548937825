// The macros of Metal's compiler and standard library.
#pragma once
#include "limits_macros.h"
#define __METAL__ 1
#ifndef __METAL_VERSION__
#define __METAL_VERSION__ 320
#endif
#define __HAVE_BFLOAT__ 1
#define METAL_FUNC inline
#define __METAL_FAST_MATH__ tilex_maths_mode
#define __METAL_PRECISE_MATH__ tilex_maths_mode
#define __METAL_MAYBE_FAST_MATH__ tilex_maths_mode
#define MAXFLOAT FLT_MAX
#define HALF_MAX 65504.0h
#define MAXHALF HALF_MAX
#define HALF_MIN 0x1p-14h
#define HALF_EPSILON 0x1p-10h
#define HUGE_VALH half(INFINITY)
#define BFLT_MAX 0x1.fep127bf
#define MAXBFLOAT BFLT_MAX
#define HUGE_VALBF bfloat(INFINITY)
#define M_E_F 2.718281828459045f
#define M_LOG2E_F 1.4426950408889634f
#define M_LOG10E_F 0.4342944819032518f
#define M_LN2_F 0.6931471805599453f
#define M_LN10_F 2.302585092994046f
#define M_PI_F 3.141592653589793f
#define M_PI_2_F 1.5707963267948966f
#define M_PI_4_F 0.7853981633974483f
#define M_1_PI_F 0.3183098861837907f
#define M_2_PI_F 0.6366197723675814f
#define M_2_SQRTPI_F 1.1283791670955126f
#define M_SQRT2_F 1.4142135623730951f
#define M_SQRT1_2_F 0.7071067811865476f
#define M_E_H half(M_E_F)
#define M_LOG2E_H half(M_LOG2E_F)
#define M_LN2_H half(M_LN2_F)
#define M_PI_H half(M_PI_F)
#define M_PI_2_H half(M_PI_2_F)
#define M_2_SQRTPI_H half(M_2_SQRTPI_F)
#define M_SQRT2_H half(M_SQRT2_F)
#define M_SQRT1_2_H half(M_SQRT1_2_F)
