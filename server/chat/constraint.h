// Compiles grammars into the constraints that the engine samples under. Thread-safe.
#pragma once

#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "model_runner/sampling_params.h"
#include "server/chat/grammar.h"
#include "server/support/worker_pool.h"

namespace windlass {

struct CompiledGrammar;

// The tokenizer outlives it, and it outlives any use of its constraints.
class GrammarCompiler {
 public:
  GrammarCompiler(const Tokenizer& tokenizer, int vocabulary, std::vector<TokenId> eos_tokens);

  // Takes the result of reply_grammar. The latest are kept, and callers with the same one share the work. Throws
  // ffi::Error if it is malformed or nothing matches it.
  std::shared_ptr<CompiledGrammar> compile(const std::string& grammar);
  // Of the tools that are not strict, it enforces what can be. Also throws as reply_grammar does.
  std::shared_ptr<CompiledGrammar> compile(ReplyRules rules, const ReplySyntax& syntax);
  // For one choice. Cheap: it copies the grammar's state only when it has a token.
  std::shared_ptr<TokenConstraint> start(std::shared_ptr<CompiledGrammar> grammar);

  std::int64_t compiled() const { return compiled_; }

 private:
  struct Kept {
    std::string grammar;
    std::shared_future<std::shared_ptr<CompiledGrammar>> compiled;
  };

  // Indexing the vocabulary takes time and memory that most servers never need, so the first grammar does it.
  const ffi::Factory* factory();
  std::shared_ptr<CompiledGrammar> compile_anew(const std::string& grammar);
  bool can_enforce(const CallableTool& tool, const ReplySyntax& syntax);

  const Tokenizer& tokenizer_;
  int vocabulary_;
  std::vector<TokenId> eos_tokens_;
  std::mutex factory_mutex_;
  ffi::Owned<ffi::Factory> factory_{nullptr, ffi::wl_factory_free};
  std::mutex kept_mutex_;
  std::list<Kept> kept_;  // the latest first
  std::atomic<std::int64_t> compiled_ = 0;
  // Quick masks never queue behind slow ones.
  WorkerPool quick_maskers_;
  WorkerPool slow_maskers_;
};

}  // namespace windlass
