// For a product's kernel that finishes its own sums: any epilogue in which no quad needs another's values. The host
// checks that in can_finish_alone().
#define MAY_BE_RAGGED 0
#define HEAD_NORMS 0
#define TWO_WARP_NORMS 0
#define FOUR_SECTIONS 1
#define GATE_LIMITS 1
#define FACTORS 1
#define FP8_CACHE 1
#define EXPERT_BIASES 1
#define BEGINS_NORMS 0
#include "shares.cl"
#include "finish_lanes.cl"
