// A GGUF file's tokenizer, as the files that transformers would have.
#pragma once

#include "server/chat/vocabulary_files.h"

namespace windlass {

TokenizerFiles read_gguf_vocabulary(const gguf::Container& file);

}  // namespace windlass
