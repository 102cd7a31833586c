// What the mma.sync and wgmma kernels for wide tiles share. In both, a warp owns 16 rows and takes KEYS keys at a time,
// and a lane holds, for each 8 columns, two of row lane / 4 and then two of the row 8 below.
// The host defines DEPTH, the head size padded with zeros to the 16 channels that a product takes at a time.
#include "attention_ptx.cl"

// A warp's registers hold the sums of 256 channels. A head of 512 has a second four warps, with the same rows.
#define HALVES (DEPTH > 256 ? 2 : 1)
#define OWN_DEPTH (DEPTH / HALVES)
#define FIRST_CHANNEL (HALVES == 2 ? (int)get_local_id(0) / 128 * OWN_DEPTH : 0)

typedef struct {
  float sums[OWN_DEPTH / 2];
  float largest[2], total[2];  // scaled; the totals are this lane's shares
  int start[2], end[2];        // of the keys that each row sees
} Rows;

// The warp's rows start at `first`.
INLINE void begin_rows(const Attention* a, const AttentionTile* tile, int first, Rows* rows) {
  UNROLL for (int i = 0; i < OWN_DEPTH / 2; ++i) rows->sums[i] = 0;
  UNROLL for (int r = 0; r < 2; ++r) {
    rows->largest[r] = NO_SCORE, rows->total[r] = 0;
    rows->start[r] = start_of_keys(a, tile, first + lane_index() / 4 + 8 * r);
    rows->end[r] = end_of_keys(a, tile, first + lane_index() / 4 + 8 * r);
  }
}

// 8 elements at PRECISION, or zeros unless `valid`.
INLINE uint4 load_operand(int type, global const void* from, ulong index, bool valid) {
  if (!valid) return 0;
  if (type == PRECISION) return *(global const uint4*)((global const ushort*)from + index);
  const float8 x = load8(type, from, index);
  return (uint4)(pack4(PRECISION, x.lo), pack4(PRECISION, x.hi));
}

// The warp's 8 or 16 `rows` of queries as left operands, for its own channels.
// Past the tile's last row, that one stands in.
INLINE void load_query_fragments(const Attention* a, const AttentionTile* tile, int kv_head, int first, int rows,
                                 uint4 q[OWN_DEPTH / 16]) {
  uint words[2][OWN_DEPTH / 8];
  UNROLL for (int r = 0; r < 2; ++r) {
    const int row = min(first + lane_index() / 4 + 8 * r, tile->end_row - 1);
    const ulong start = query_index(a, kv_head, row) + FIRST_CHANNEL + lane_index() % 4 * 2;
    UNROLL for (int i = 0; i < OWN_DEPTH / 8; ++i) {
      words[r][i] = 8 * r < rows && i < CHUNKS ? query_pair(a, start + 8 * i) : 0;
    }
  }
  UNROLL for (int i = 0; i < OWN_DEPTH / 8; i += 2) {
    q[i / 2] = (uint4)(words[0][i], words[1][i], words[0][i + 1], words[1][i + 1]);
  }
}

// A warp starts copying a page's keys or values as they lie, or one of several equal `parts` of them, with zeros for
// the slots from `count` on, which may hold NaN. Such copies are several times slower if they scatter what they read.
// A page of fp8 is widened on its way, and so is there at once.
INLINE void copy_page(uint to, global const ushort* page, int count, int part, int parts) {
  const int steps = DEPTH / 16 / parts, first = 32 * steps * part + lane_index();
  page = as_base(page + CACHED(8 * first)), to += 16 * first;
  UNROLL for (int batch = 0; batch < steps; batch += 8) {
    uint2 codes[8];
    UNROLL for (int i = batch; i < batch + 8; ++i) {
      if (i >= steps) continue;
      const bool valid = (32 * i + first) / DEPTH * 8 + first % 8 < count;
      if (!READS_FP8) copy_async(to + 512 * i, page + 256 * i, valid);
      if (READS_FP8) codes[i - batch] = valid ? *(global const uint2*)(page + 128 * i) : 0;
    }
    UNROLL for (int i = batch; i < batch + 8; ++i) {
      if (READS_FP8 && i < steps) store_local(to + 512 * i, widen_cached(PRECISION, codes[i - batch]));
    }
  }
}

// Turns the scores of the keys from `first` on into weights, in place, and gives each row's factor for its old sums.
// The keys of the lane's first row end first, and those of its second start last.
INLINE float2 weigh_block(float scores[KEYS / 2], int first, float scale, Rows* rows) {
  if (first + KEYS > rows->end[0]) {
    UNROLL for (int i = 0; i < KEYS / 2; ++i) {
      if (i / 4 * 8 + i % 2 >= rows->end[i / 2 % 2] - first - lane_index() % 4 * 2) scores[i] = -INFINITY;
    }
  }
  if (HAS_WINDOW && first < rows->start[1]) {
    UNROLL for (int i = 0; i < KEYS / 2; ++i) {
      if (i / 4 * 8 + i % 2 < rows->start[i / 2 % 2] - first - lane_index() % 4 * 2) scores[i] = -INFINITY;
    }
  }
  float rescale[2];
  UNROLL for (int r = 0; r < 2; ++r) {
    float peaks[2] = {scores[2 * r], scores[2 * r + 1]};
    UNROLL for (int i = 2; i < KEYS / 4; ++i) peaks[i % 2] = fmax(peaks[i % 2], scores[i / 2 * 4 + 2 * r + i % 2]);
    float peak = fmax(peaks[0], peaks[1]);
    peak = fmax(peak, shuffle_xor(peak, 1));
    peak = fmax(fmax(peak, shuffle_xor(peak, 2)) * scale, rows->largest[r]);
    rescale[r] = fast_exp2(rows->largest[r] - peak);
    rows->largest[r] = peak;
    rows->total[r] *= rescale[r];
  }
  UNROLL for (int i = 0; i < KEYS / 2; ++i) {
    scores[i] = fast_exp2(fma(scores[i], scale, -rows->largest[i / 2 % 2]));
    rows->total[i / 2 % 2] += scores[i];
  }
  return (float2)(rescale[0], rescale[1]);
}

INLINE void rescale_rows(float2 rescale, Rows* rows) {
  UNROLL for (int i = 0; i < OWN_DEPTH / 2; ++i) rows->sums[i] *= i / 2 % 2 ? rescale.y : rescale.x;
}

// The left operand for each 16 keys.
INLINE void pack_weights(const float w[KEYS / 2], uint4 packed[KEYS / 16]) {
  UNROLL for (int i = 0; i < KEYS / 16; ++i, w += 8) {
    packed[i] = (uint4)(pack2(PRECISION, w[0], w[1]), pack2(PRECISION, w[2], w[3]), pack2(PRECISION, w[4], w[5]),
                        pack2(PRECISION, w[6], w[7]));
  }
}

// Neighbouring lanes trade halves of each 16 channels, so that a row's stores fill whole sectors of memory. The result
// is 4 adjacent channels, in the first two words if they are of 16 bits.
INLINE uint4 trade_channels(float4 own, bool odd) {
  if (OUT_TYPE == F32) {
    const float2 given = odd ? own.lo : own.hi, taken = (float2)(shuffle_xor(given.x, 1), shuffle_xor(given.y, 1));
    return as_uint4(odd ? (float4)(taken, own.hi) : (float4)(own.lo, taken));
  }
  const uint2 words = pack4(OUT_TYPE, own);
  const uint taken = shuffle_xor_bits(odd ? words.x : words.y, 1);
  return odd ? (uint4)(taken, words.y, 0, 0) : (uint4)(words.x, taken, 0, 0);
}

// As gated(), for two channels and the two that are 8 further.
INLINE float4 gated_pairs(const Attention* a, int kv_head, int row, int channel, float4 x) {
  if (!HAS_GATE) return x;
  const ulong at = query_index(a, kv_head, row) + channel;
  if (GATE_TYPE == F32) {
    global const float2* gate = (global const float2*)a->gate + at / 2;
    return times_sigmoid(x, (float4)(gate[0], gate[4]));
  }
  global const uint* gate = (global const uint*)a->gate + at / 2;
  return times_sigmoid(x, unpack4(GATE_TYPE, (uint2)(gate[0], gate[4])));
}

INLINE void store_rows(const Attention* a, const AttentionTile* tile, int kv_head, int first, const Rows* rows) {
  const int lane = fresh_thread_index() % 32;
  UNROLL for (int r = 0; r < 2; ++r) {
    const float total = rows->total[r] + shuffle_xor(rows->total[r], 1);
    const int row = first + lane / 4 + 8 * r, real_row = min(row, tile->end_row - 1);
    const float whole = total + shuffle_xor(total, 2);
    const float inverse = inverse_of(with_sink(a, kv_head, real_row, rows->largest[r], whole));
    uint4 words[OWN_DEPTH / 16];
    UNROLL for (int step = 0; step < OWN_DEPTH / 16; ++step) {
      const float* sums = rows->sums + 8 * step + 2 * r;
      const float4 own = (float4)(sums[0], sums[1], sums[4], sums[5]) * inverse;
      const int channel = FIRST_CHANNEL + 16 * step + lane % 4 * 2;
      words[step] = trade_channels(gated_pairs(a, kv_head, real_row, channel, own), lane % 2);
    }
    if (row >= tile->end_row) continue;
    UNROLL for (int step = 0; step < OWN_DEPTH / 16; ++step) {
      const int channel = FIRST_CHANNEL + 16 * step + lane % 2 * 8 + (lane & 2) * 2;
      if (HEAD < DEPTH && channel >= HEAD) continue;
      const ulong index = output_index(a, kv_head, row, channel);
      if (OUT_TYPE == F32) {
        *(global uint4*)((global float*)a->out + index) = words[step];
      } else {
        *(global uint2*)((global ushort*)a->out + index) = words[step].lo;
      }
    }
  }
}
