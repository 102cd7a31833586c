// For a product's kernel that finishes its own sums: any epilogue in which no quad needs another's values. The host
// checks that in can_finish_alone(). What few models have takes registers, so it needs RARE_FEATURES.
#define MAY_BE_RAGGED 0
#define HEAD_NORMS 0
#define TWO_WARP_NORMS 0
#define FOUR_SECTIONS RARE_FEATURES
#define GATE_LIMITS RARE_FEATURES
#define FACTORS RARE_FEATURES
#define FP8_CACHE RARE_FEATURES
#define EXPERT_BIASES RARE_FEATURES
#define BEGINS_NORMS 0
#include "shares.cl"
#include "finish_lanes.cl"
