// The inputs by which a step's layers find their pages.
#pragma once

#include <string>
#include <vector>

#include "graph/backend.h"
#include "model_runner/plan.h"

namespace windlass {

class PageTables {
 public:
  PageTables(std::span<const CacheGroup> groups, int page_size);

  // The most entries that the `pages` input can have.
  static std::int64_t most_pages(std::span<const CacheGroup> groups, const PlanBounds& bounds, int page_size);

  void clear();
  // The chunk's rows in the step begin at `first_token`.
  void append(const Chunk& chunk, int first_token);

  std::int64_t pages() const { return std::ssize(pages_); }
  // They are valid until the next change.
  void add_inputs(std::vector<NamedBytes>& inputs) const;

 private:
  struct Table {
    std::string slots_name;
    std::string rows_name;
    std::vector<std::int32_t> slots{};
    std::vector<SequenceRow> sequences{};
    std::vector<StateRow> states{};
  };

  void append_pages(const CacheGroup& group, const HeldBlocks& held, const Chunk& chunk, int first_token);
  void append_state(const CacheGroup& group, const HeldBlocks& held, const Chunk& chunk, int first_token);

  std::vector<CacheGroup> groups_;
  int page_size_;
  std::vector<Table> tables_;
  std::vector<std::int32_t> pages_;
};

}  // namespace windlass
