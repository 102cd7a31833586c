// Plain-text tables for the benchmarks' reports.
#pragma once

#include <string>
#include <vector>

namespace windlass {

using TableRow = std::vector<std::string>;

// The first row is the heading. The first column is aligned left, and the others right.
std::string format_table(const std::vector<TableRow>& rows);

std::string fixed(double value, int decimals);
// With about four significant digits, and no exponent.
std::string figure(double value);

}  // namespace windlass
