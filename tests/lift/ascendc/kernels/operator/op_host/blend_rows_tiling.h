#include "register/tilingdata_base.h"
#include "a_header_of_the_host.h"

namespace optiling {
BEGIN_TILING_DATA_DEF(Weights)
TILING_DATA_FIELD_DEF_ARR(float, 2, gains);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(WeightsOp, Weights)

BEGIN_TILING_DATA_DEF(BlendPlan)
TILING_DATA_FIELD_DEF(uint16_t, start);  // TILING_DATA_FIELD_DEF(float, start)
TILING_DATA_FIELD_DEF_STRUCT(Weights, weights);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(BlendRows, BlendPlan)
}
