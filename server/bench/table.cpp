#include "server/bench/table.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

namespace windlass {

std::string format_table(const std::vector<TableRow>& rows) {
  std::vector<int> widths(rows.front().size());
  for (const TableRow& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], static_cast<int>(row[column].size()));
    }
  }
  std::ostringstream text;
  for (const TableRow& row : rows) {
    text << std::left << std::setw(widths[0]) << row[0] << std::right;
    for (std::size_t column = 1; column < row.size(); ++column) text << std::setw(widths[column] + 2) << row[column];
    text << '\n';
  }
  return text.str();
}

std::string fixed(double value, int decimals) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value;
  return text.str();
}

std::string figure(double value) {
  if (value >= 1000) return fixed(value, 0);
  return fixed(value, value >= 100 ? 1 : 2);
}

}  // namespace windlass
