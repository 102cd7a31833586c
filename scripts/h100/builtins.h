// OpenCL's built-ins that are single instructions on the card, where libclc has no code or a long routine.
#define BUILTIN static inline __attribute__((always_inline, overloadable))
#define BY_HALVES(name, type) \
  BUILTIN type name(type x) { return (type)(name(x.lo), name(x.hi)); }
#define FOR_FLOATS(name, instruction)                    \
  BUILTIN float name(float x) { return instruction(x); } \
  BY_HALVES(name, float2) BY_HALVES(name, float4) BY_HALVES(name, float8)

FOR_FLOATS(card_exp2, __nvvm_ex2_approx_f)
FOR_FLOATS(card_recip, __nvvm_rcp_approx_ftz_f)
FOR_FLOATS(card_rsqrt, __nvvm_rsqrt_approx_f)
FOR_FLOATS(card_erf, erf)  // libclc's vector form goes through the stack

#define exp2 card_exp2
#define rsqrt card_rsqrt
#define erf card_erf
#define native_exp2 card_exp2
#define native_recip card_recip
#define native_exp(x) card_exp2((x) * M_LOG2E_F)
#define native_divide(x, y) ((x) * card_recip(y))
#define fma __builtin_elementwise_fma

BUILTIN void card_store_halves(float2 x, private uint* to) {
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(*to) : "f"(x.x), "f"(x.y));
}
#define vstore_half2_rte(x, offset, to) card_store_halves(x, (private uint*)(to) + (offset))
