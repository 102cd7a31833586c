// A record's addresses arrive as regions after it, since only a kernel can turn a buffer into a pointer.

#define ADDRESS(name) ((ulong)AT(uchar, name))

#define PRODUCT_PARAMETERS Product product, REGION(weights), REGION(operand), REGION(partials), REGION(expert_tiles)
#define EXPERT_TILES AT(const ExpertTile, expert_tiles)

#define PREPARE_PARAMETERS                                                                   \
  Prepare prepare, REGION(from), REGION(to), REGION(gain), REGION(shift), REGION(added), \
      REGION(later_gain), REGION(later_operand), REGION(later_squares)
#define BIND_PREPARE()                                      \
  prepare.at[kPrepareFrom] = ADDRESS(from);                 \
  prepare.at[kPrepareTo] = ADDRESS(to);                     \
  prepare.at[kPrepareGain] = ADDRESS(gain);                 \
  prepare.at[kPrepareShift] = ADDRESS(shift);               \
  prepare.at[kPrepareResidual] = ADDRESS(added);            \
  prepare.at[kPrepareNextGain] = ADDRESS(later_gain);       \
  prepare.at[kPrepareNextOperand] = ADDRESS(later_operand); \
  prepare.at[kPrepareSquares] = ADDRESS(later_squares)

#define SORT_PARAMETERS \
  Sort sort, REGION(choices), REGION(tiles), REGION(first_rows), REGION(ranks), REGION(sorted_from)
#define BIND_SORT()                              \
  sort.at[kSortChoices] = ADDRESS(choices);      \
  sort.at[kSortTiles] = ADDRESS(tiles);          \
  sort.at[kSortFirstRows] = ADDRESS(first_rows); \
  sort.at[kSortRanks] = ADDRESS(ranks);          \
  sort.at[kSortSources] = ADDRESS(sorted_from)

#define DELTA_PARAMETERS                                                                                     \
  Delta delta, REGION(qkv), REGION(z), REGION(b), REGION(a), REGION(sequences), REGION(runs), REGION(pages),   \
      REGION(layer), REGION(taps), REGION(decays), REGION(gain), REGION(mixed), REGION(out)
#define BIND_DELTA()                              \
  delta.at[kDeltaQkv] = ADDRESS(qkv);             \
  delta.at[kDeltaZ] = ADDRESS(z);                 \
  delta.at[kDeltaB] = ADDRESS(b);                 \
  delta.at[kDeltaA] = ADDRESS(a);                 \
  delta.at[kDeltaSequences] = ADDRESS(sequences); \
  delta.at[kDeltaRuns] = ADDRESS(runs);           \
  delta.at[kDeltaPages] = ADDRESS(pages);         \
  delta.at[kDeltaLayer] = ADDRESS(layer);         \
  delta.at[kDeltaTaps] = ADDRESS(taps);           \
  delta.at[kDeltaDecays] = ADDRESS(decays);       \
  delta.at[kDeltaGain] = ADDRESS(gain);           \
  delta.at[kDeltaMixed] = ADDRESS(mixed);         \
  delta.at[kDeltaOut] = ADDRESS(out)

#define EPILOGUE_PARAMETERS                                                                          \
  Epilogue epilogue, REGION(bias), REGION(cosines), REGION(sines), REGION(slots), REGION(next_gain), \
      REGION(next_operand), REGION(squares), REGION(head_gain), REGION(sources), REGION(output0),    \
      REGION(output1), REGION(output2), REGION(residual)
#define BIND_EPILOGUE()                              \
  epilogue.at[kBias] = ADDRESS(bias);                \
  epilogue.at[kNextGain] = ADDRESS(next_gain);       \
  epilogue.at[kNextOperand] = ADDRESS(next_operand); \
  epilogue.at[kSquares] = ADDRESS(squares);          \
  epilogue.at[kHeadGain] = ADDRESS(head_gain);       \
  epilogue.at[kSources] = ADDRESS(sources);          \
  epilogue.at[kResidual] = ADDRESS(residual);        \
  epilogue.at[kCos] = ADDRESS(cosines);              \
  epilogue.at[kSin] = ADDRESS(sines);                \
  epilogue.at[kSlots] = ADDRESS(slots);              \
  epilogue.at[kFirstOutput] = ADDRESS(output0);      \
  epilogue.at[kFirstOutput + 1] = ADDRESS(output1);  \
  epilogue.at[kFirstOutput + 2] = ADDRESS(output2)
