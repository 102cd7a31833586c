// Small kernels that ask the device about itself.

KERNEL report_address(REGION(of), REGION(out)) { *AT(ulong, out) = (ulong)AT(uchar, of); }

#define READS 8

// Each work-item reads READS vectors. The result is stored only so that the reads are kept.
KERNEL read_memory(REGION(data), REGION(out)) {
  global const uint4* from = AT(const uint4, data) + get_group_id(0) * GROUP * READS + get_local_id(0);
  uint4 folded = 0;
  UNROLL for (int i = 0; i < READS; i++) folded ^= from[i * GROUP];
  if ((folded.x ^ folded.y ^ folded.z ^ folded.w) == 0x12345678) *AT(uint, out) = 1;
}
