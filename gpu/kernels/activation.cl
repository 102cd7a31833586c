// The tensor-core tiers multiply in 16 bits, beside which the hardware's approximations are exact.
INLINE float4 times_sigmoid(float4 x, float4 of) {
#if TIER == TIER_PORTABLE
  return x / (1.0f + exp(-of));
#else
  return native_divide(x, 1.0f + native_exp(-of));
#endif
}

INLINE float4 activate(int function, float4 x) {
  if (function == kNoActivation) return x;
  if (function == kGelu) return 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F));
  // 0.5 (1 + tanh(u)) is the sigmoid of 2u.
  const float4 of = function == kSilu || function == kSigmoid ? x
                    : function == kQuickGelu                  ? 1.702f * x
                    : function == kTanh                       ? 2.0f * x
                                                              : 1.5957691216f * (x + 0.044715f * x * x * x);
  const float4 y = times_sigmoid(function == kSigmoid ? 1.0f : function == kTanh ? 2.0f : x, of);
  return function == kTanh ? y - 1.0f : y;
}

// Unlike clamp(), it keeps NaN.
INLINE float4 within_bounds(float4 x, float low, float high) {
  return select(select(x, (float4)low, x < low), (float4)high, x > high);
}
