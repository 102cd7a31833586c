// A record's addresses arrive as regions after it, since only a kernel can turn a buffer into a pointer.

#define ADDRESS(name) ((ulong)AT(uchar, name))

#define PRODUCT_PARAMETERS Product product, REGION(weights), REGION(operand), REGION(partials)

#define PREPARE_PARAMETERS Prepare prepare, REGION(from), REGION(to), REGION(gain), REGION(shift)
#define BIND_PREPARE()                      \
  prepare.at[kPrepareFrom] = ADDRESS(from); \
  prepare.at[kPrepareTo] = ADDRESS(to);     \
  prepare.at[kPrepareGain] = ADDRESS(gain); \
  prepare.at[kPrepareShift] = ADDRESS(shift)

#define EPILOGUE_PARAMETERS                                                                         \
  Epilogue epilogue, REGION(bias), REGION(residual), REGION(cosines), REGION(sines), REGION(slots), \
      REGION(next_gain), REGION(next_operand), REGION(squares), REGION(output0), REGION(output1), REGION(output2)
#define BIND_EPILOGUE()                              \
  epilogue.at[kBias] = ADDRESS(bias);                \
  epilogue.at[kNextGain] = ADDRESS(next_gain);       \
  epilogue.at[kNextOperand] = ADDRESS(next_operand); \
  epilogue.at[kSquares] = ADDRESS(squares);          \
  epilogue.at[kResidual] = ADDRESS(residual);        \
  epilogue.at[kCos] = ADDRESS(cosines);              \
  epilogue.at[kSin] = ADDRESS(sines);                \
  epilogue.at[kSlots] = ADDRESS(slots);              \
  epilogue.at[kFirstOutput] = ADDRESS(output0);      \
  epilogue.at[kFirstOutput + 1] = ADDRESS(output1);  \
  epilogue.at[kFirstOutput + 2] = ADDRESS(output2)
