// Turns values into codes, with no calibration.
#pragma once

#include <span>

#include "graph/coding.h"

namespace windlass {

// Fills one row. q4 searches for the range with the least squared error; the others span each group's values.
// A group with a non-finite value decodes as NaN.
void quantise_row(std::span<const float> values, CodedRows& to, std::int64_t row);

// Whether q8 holds every value of this coding as it is.
bool widens_exactly(const Coding& coding);
// Copies all rows of such a coding to q8 rows, from `place` on.
void widen_rows(const CodedRows& from, CodedRows& to, std::int64_t place);
// The same for FP8 rows. A block keeps the values of its four highest exponents exactly, and rounds the others.
void round_fp8_rows(const CodedRows& from, CodedRows& to, std::int64_t place);

}  // namespace windlass
