// The two warps of persistent.cl that fill the ring. Each reads the list of links for itself, ahead of the team.
#include "persistent_product.cl"

#define STAGE_BYTES (WEIGHT_BYTES + STAGE_BLOCKS * OPERAND_BYTES)
// The ring has what the rest of Memory in persistent.cl leaves. The driver declares a variable of its own first, so
// aligning it costs 1,024 bytes.
#define OTHER_BYTES (1024 + sizeof(TeamMemory) + 2 * sizeof(Link) + sizeof(Progress))
#define STAGES ((LOCAL_BYTES - (int)OTHER_BYTES) / (STAGE_BYTES + 24))

// How many links are behind each of a work-group's warps.
typedef struct {
  volatile int passed;    // by the teams of every work-group
  volatile int streamed;  // by this one's warp for weights
  volatile int fed;       // and by its warp for operands
  int unused;
} Progress;

INLINE void await_progress(local const volatile int* count, int least) {
  NO_UNROLL for (int tries = 0; *count < least; tries++) {
    if (tries == 16 * MOST_TRIES) give_up();
  }
}

// Memory answers in turn, so every copy in flight delays the few loads that barriers and epilogues wait for. Until the
// team reaches a link, its weights therefore come with fewer in flight: just enough to keep memory busy.
INLINE void stream_weights(global const Link* links, int count, Ring ring, local Progress* progress,
                           int early_in_flight, int most_in_flight) {
  Ring oldest = ring;
  NO_UNROLL for (int i = 0, in_flight = 0; i < count; i++) {
    const Product product = links[i].as.multiply.product;
    if (links[i].kind != kMultiplyLink) continue;
    const Shares shares = at_own_width(product.shares);
    global const ExpertTile* tiles = (global const ExpertTile*)product.at[kProductExpertTiles];
    const int block_bytes = holds_codes(product.is_coded) ? BLOCK_BYTES : PLAIN_BYTES;
    const int stage_blocks = holds_codes(product.is_coded) ? STAGE_BLOCKS : 1;
    if (has_experts(shares)) await_progress(&progress->passed, product.sorted_by);
    NO_UNROLL for (Walk walk = begin_walk(shares, tiles); has_segment(shares, &walk);) {
      const Segment segment = take_segment(shares, tiles, &walk);
      global const uchar* from = (global const uchar*)product.at[kProductWeights] +
                                 (ulong)(segment.weight_tile * shares.depth + segment.begin) * block_bytes;
      NO_UNROLL for (int left = segment.end - segment.begin; left > 0; left -= stage_blocks, in_flight++) {
        NO_UNROLL while (in_flight >= min(progress->passed < i ? early_in_flight : most_in_flight, STAGES)) {
          await_weights(&oldest);
          advance(&oldest);
          in_flight--;
        }
        const int bytes = min(left, stage_blocks) * block_bytes;
        await_empty(&ring);
        expect_bytes(weights_barrier(&ring), bytes);
        stream_bulk(stage_memory(&ring), from, bytes, weights_barrier(&ring));
        from += bytes;
        advance(&ring);
      }
    }
    if (EXPERTS) progress->streamed = i + 1;
  }
}

// All that comes before a link's first copy is worked out while the link before it still runs.
INLINE void feed_operands(global const Link* links, int count, Ring ring, local Progress* progress) {
  NO_UNROLL for (int i = 0; i < count; i++) {
    const Product product = links[i].as.multiply.product;
    if (links[i].kind != kMultiplyLink) continue;
    const Shares shares = at_own_width(product.shares);
    global const ExpertTile* tiles = (global const ExpertTile*)product.at[kProductExpertTiles];
    const int stage_blocks = holds_codes(product.is_coded) ? STAGE_BLOCKS : 1;
    if (has_experts(shares)) await_progress(&progress->passed, product.sorted_by);
    bool exists = false;
    NO_UNROLL for (Walk walk = begin_walk(shares, tiles); has_segment(shares, &walk);) {
      const Segment segment = take_segment(shares, tiles, &walk);
      global const ushort* rows =
          (global const ushort*)product.at[kProductOperand] + operand_index(shares, segment.first_row);
      const int bytes = segment.rows * ROW_BYTES;
      NO_UNROLL for (int block = segment.begin; block < segment.end; block += stage_blocks) {
        const int blocks = min(segment.end - block, stage_blocks);
        await_empty(&ring);
        expect_bytes(full_barrier(&ring), blocks * bytes);
        if (!exists) {
          await_progress(&progress->passed, i);
          fence_async_global();
          exists = true;
        }
        UNROLL for (int j = 0; j < STAGE_BLOCKS; j++) {
          if (j >= blocks) continue;
          copy_bulk(stage_memory(&ring) + WEIGHT_BYTES + j * OPERAND_BYTES, rows + (block + j) * TILE_ELEMENTS, bytes,
                    full_barrier(&ring));
        }
        advance(&ring);
      }
    }
    if (EXPERTS) progress->fed = i + 1;
  }
}
