// The team's products with coded weights, in persistent.cl. A build has code for up to eight codings, CODING_0 on.
#include "persistent_rings.cl"

#include "coded_mma.cl"

#define IF_CODING(constant, action) if (constant != 0 && (CODING_1 == 0 || coding == constant)) action(constant)
#define IF_EITHER(first, second, action) IF_CODING(first, action); else IF_CODING(second, action)
#define FOR_OWN_CODING(action)                                                       \
  IF_EITHER(CODING_0, CODING_1, action); else IF_EITHER(CODING_2, CODING_3, action); \
  else IF_EITHER(CODING_4, CODING_5, action); else IF_EITHER(CODING_6, CODING_7, action)

#define ONLY_FP8 (LEVELS_OF(CODING_0) == 1 && CODING_1 == 0)  // kFp8

INLINE bool holds_codes(int coding) { return CODING_0 != 0 && (!ALSO_PLAIN || coding != 0); }

// What one stage of the ring holds of a product's weights.
typedef struct {
  int blocks;
  int block_bytes;
} StageShape;

INLINE StageShape shape_of_codes(int coding) {
  const int bytes = CODED_BLOCK_BYTES(coding), fit = WEIGHT_BYTES / (bytes > 0 ? bytes : 1);
  const StageShape shape = {fit < STAGE_BLOCKS ? fit : STAGE_BLOCKS, bytes};
  return shape;
}

INLINE StageShape stage_shape(int coding) {
  StageShape shape = {1, PLAIN_BYTES};
#define TAKE_SHAPE(constant) shape = shape_of_codes(constant)
  if (holds_codes(coding)) {
    FOR_OWN_CODING(TAKE_SHAPE);
  }
  return shape;
}

INLINE void release_stage(Rings* rings) {
  sync_warp();
  if (lane_index() == 0) arrive_at(empty_barrier(&rings->weights));
  advance_both(rings);
}

#if WGMMA_WIDTH < NARROW_WIDTH
// For so few rows, mma.sync has the shorter waits.
INLINE void multiply_stages(int coding, int blocks, Rings* rings, float* sums) {
  const StageShape shape = shape_of_codes(coding);
  const int thread = get_local_id(0);
  NO_UNROLL for (; blocks > 0; blocks -= shape.blocks) {
    await_stage(&rings->weights);
    const uint weights = stage_memory(&rings->weights), operand = operand_memory(rings);
    if (blocks >= shape.blocks) {
      UNROLL for (int i = 0; i < STAGE_BLOCKS; i++) {
        if (i >= shape.blocks) continue;
        multiply_coded(coding, weights + i * shape.block_bytes, operand + i * OPERAND_BYTES, WGMMA_WIDTH, thread, sums);
      }
    } else {
      NO_UNROLL for (int i = 0; i < blocks; i++) {
        multiply_coded(coding, weights + i * shape.block_bytes, operand + i * OPERAND_BYTES, WGMMA_WIDTH, thread, sums);
      }
    }
    release_stage(rings);
  }
}

INLINE void multiply_coded_blocks(int coding, int blocks, int rows, Rings* rings, float* sums) {
#define MULTIPLY_STAGES(constant) multiply_stages(constant, blocks, rings, sums)
  FOR_OWN_CODING(MULTIPLY_STAGES);
}
#elif WGMMA_WIDTH == 128 && STAGE_BLOCKS == 2 && ONLY_FP8 && !EXPERTS
// Starts the stage's first or second block, or zeros unless it `exists`, and waits for the block before.
INLINE void start_coded_block(int nth, bool exists, const Rings* rings, float* sums) {
  const int own = exists ? nth : 0, thread = get_local_id(0);
  uint4 fragments[4];
  decode_block(CODING_0, stage_memory(&rings->weights) + own * CODED_BLOCK_BYTES(CODING_0), thread, fragments);
  if (!exists) fragments[0] = fragments[1] = fragments[2] = fragments[3] = 0;
  start_fragments(sums, fragments, operand_memory(rings) + own * OPERAND_BYTES);
  await_all_but_last_block();
}

// A block is decoded while the one before it runs. That is slower for K types' codes, and for experts, which gain more
// by the narrower instructions below.
INLINE void multiply_coded_blocks(int coding, int blocks, int rows, Rings* rings, float* sums) {
  uint previous = 0;
  await_blocks(sums);  // none is running, but this keeps the sums' first values out of the loop
  NO_UNROLL do {
    await_stage(&rings->weights);
    start_coded_block(0, true, rings, sums);
    if (previous != 0 && lane_index() == 0) arrive_at(previous);
    start_coded_block(1, blocks > 1, rings, sums);
    previous = empty_barrier(&rings->weights);
    advance_both(rings);
    blocks -= 2;
  } while (blocks > 0);
  await_blocks(sums);
  if (lane_index() == 0) arrive_at(previous);
}
#else
// A lone block is followed by zeros.
INLINE void decode_two_blocks(int coding, uint stage, int nth, bool has_second, int thread, uint4* fragments) {
  const uint first = stage + nth * CODED_BLOCK_BYTES(coding);
  decode_block(coding, first, thread, fragments);
  decode_block(coding, first + (has_second ? CODED_BLOCK_BYTES(coding) : 0), thread, fragments + 4);
  if (has_second) return;
  UNROLL for (int i = 4; i < 8; i++) fragments[i] = 0;
}

// wgmma takes the weights from registers, two blocks at a time. One warpgroup decodes while the other multiplies.
INLINE void multiply_coded_blocks(int coding, int blocks, int rows, Rings* rings, float* sums) {
  const int stage_blocks = stage_shape(coding).blocks, thread = get_local_id(0);
  NO_UNROLL for (; blocks > 0; blocks -= stage_blocks) {
    await_stage(&rings->weights);
    const int count = min(blocks, stage_blocks);
    NO_UNROLL for (int i = 0; i < (STAGE_BLOCKS > 2 ? count : 1); i += 2) {
      const bool has_second = i + 1 < count;
      uint4 fragments[8];
#define DECODE(constant) decode_two_blocks(constant, stage_memory(&rings->weights), i, has_second, thread, fragments)
      FOR_OWN_CODING(DECODE);
      const uint operand = operand_memory(rings) + i * OPERAND_BYTES;
      multiply_two_blocks(sums, fragments, operand, has_second ? operand + OPERAND_BYTES : operand, rows);
    }
    release_stage(rings);
  }
}
#endif
