// The phases of consecutive Linears, held back until another launch needs its turn. Seeing them together lets one
// Linear's epilogue prepare the next one's operand.
#pragma once

#include <optional>

#include "gpu/steps/phases.h"
#include "gpu/steps/step.h"

namespace windlass::gpu {

// A product that leaves partial sums, with the epilogue that adds them up.
struct Multiplication {
  Kernel* kernel = nullptr;
  ProductPhase product;
  EpiloguePhase epilogue;
};

// What profiles call a product.
std::string product_name(const args::Epilogue& epilogue, int depth);

class Chain {
 public:
  explicit Chain(Device& device);

  // While compiling: each is one buffer for all the program's Linears.
  void reserve_operand(std::size_t bytes) { operand_bytes_ = std::max(operand_bytes_, bytes); }
  void reserve_partials(std::size_t bytes) { partials_bytes_ = std::max(partials_bytes_, bytes); }
  void allocate(const std::string& program);

  Region operand() const { return operand_.region(); }
  Region partials() const { return partials_.region(); }

  void add(const PreparePhase& prepare);
  void add(const Multiplication& multiplication);
  // Turns the phases held into launches.
  void flush(Launches& launches);
  void clear() { links_.clear(); }

 private:
  // Either part, or both: then `prepare` reads the rows that `multiplication` writes.
  struct Link {
    std::optional<Multiplication> multiplication;
    std::optional<PreparePhase> prepare;
  };

  void launch_separately(const Link& link, Launches& launches);

  Device& device_;
  Kernel& prepare_rows_;
  Kernel& finish_quads_;
  Kernel& finish_and_prepare_rows_;
  std::size_t operand_bytes_ = 0;
  std::size_t partials_bytes_ = 0;
  Buffer operand_;
  Buffer partials_;
  std::vector<Link> links_;
};

}  // namespace windlass::gpu
