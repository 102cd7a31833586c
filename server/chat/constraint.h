// Compiles grammars into the constraints that the engine samples under. Thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "model_runner/sampling_params.h"
#include "server/chat/tokenizer.h"
#include "server/worker_pool.h"

namespace windlass {

// The tokenizer outlives it, and it outlives any use of its constraints.
class GrammarCompiler {
 public:
  GrammarCompiler(const Tokenizer& tokenizer, int vocabulary, std::vector<TokenId> eos_tokens);

  // Takes the result of reply_grammar. Throws ffi::Error if it is malformed or nothing matches it.
  std::vector<std::shared_ptr<TokenConstraint>> compile(const std::string& grammar, int choices);

 private:
  // Indexing the vocabulary takes time and memory that most servers never need, so the first grammar does it.
  const ffi::Factory* factory();

  const Tokenizer& tokenizer_;
  int vocabulary_;
  std::vector<TokenId> eos_tokens_;
  std::mutex mutex_;
  ffi::Owned<ffi::Factory> factory_{nullptr, ffi::wl_factory_free};
  WorkerPool maskers_;
};

}  // namespace windlass
