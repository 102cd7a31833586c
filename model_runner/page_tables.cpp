#include "model_runner/page_tables.h"

#include "model_runner/model.h"
#include "model_runner/step_inputs.h"

namespace windlass {

PageTables::PageTables(std::span<const CacheGroup> groups, int page_size)
    : groups_(groups.begin(), groups.end()), page_size_(page_size) {
  const int tables = groups.empty() ? 0 : groups.back().first_table + groups.back().tables();
  for (int table = 0; table < tables; ++table) {
    tables_.push_back({port::of_table(port::kSlots, table), port::of_table(port::kSequences, table)});
  }
}

std::int64_t PageTables::most_pages(std::span<const CacheGroup> groups, const PlanBounds& bounds, int page_size) {
  std::int64_t pages = 0;
  for (const CacheGroup& group : groups) {
    const int lists = group.is_state ? 2 * group.pages_per_block : 1;
    pages += lists * group.peak_blocks(bounds.context, bounds.tokens, page_size);
  }
  return pages * bounds.sequences;
}

void PageTables::clear() {
  pages_.clear();
  for (Table& table : tables_) {
    table.slots.clear();
    table.sequences.clear();
    table.states.clear();
  }
}

void PageTables::append(const Chunk& chunk, int first_token) {
  for (std::size_t index = 0; index < groups_.size(); ++index) {
    const CacheGroup& group = groups_[index];
    group.is_state ? append_state(group, chunk.cache[index], chunk, first_token)
                   : append_pages(group, chunk.cache[index], chunk, first_token);
  }
}

void PageTables::append_pages(const CacheGroup& group, const HeldBlocks& held, const Chunk& chunk, int first_token) {
  const int end = chunk.past + chunk.count;
  const int first_page = group.first_page_seen(chunk.past, page_size_);
  const auto count = static_cast<int>(ceil_div(end, page_size_)) - first_page;
  for (int part = 0; part < group.blocks; ++part) {
    Table& table = tables_[group.first_table + part];
    const auto origin = static_cast<int>(pages_.size()) - first_page;
    table.sequences.push_back(
        {.first_token = first_token, .tokens = chunk.count, .past = chunk.past, .first_page = origin});
    pages_.resize(pages_.size() + count);
    for (int page = first_page; page < first_page + count; ++page) {
      pages_[origin + page] = held.blocks[(page - held.first_page) * group.blocks + part] * group.pages_per_block;
    }
    for (int token = chunk.past; token < end; ++token) {
      table.slots.push_back(pages_[origin + token / page_size_] * page_size_ + token % page_size_);
    }
  }
}

void PageTables::append_state(const CacheGroup& group, const HeldBlocks& held, const Chunk& chunk, int first_token) {
  const auto list = [&](std::span<const BlockId> blocks) {
    const auto begin = static_cast<int>(pages_.size());
    for (const BlockId block : blocks) {
      for (int page = 0; page < group.pages_per_block; ++page) pages_.push_back(block * group.pages_per_block + page);
    }
    return begin;
  };
  const int own = list(held.blocks);
  const int source = chunk.past == 0 ? StateRow::kZeros : held.snapshot.empty() ? own : list(held.snapshot);
  tables_[group.first_table].states.push_back({first_token, chunk.count, source, own});
}

void PageTables::add_inputs(std::vector<NamedBytes>& inputs) const {
  inputs.push_back({port::kPages, bytes_of(pages_)});
  for (const Table& table : tables_) {
    inputs.push_back({table.slots_name, bytes_of(table.slots)});
    inputs.push_back({table.rows_name, table.states.empty() ? bytes_of(table.sequences) : bytes_of(table.states)});
  }
}

}  // namespace windlass
