// The fields that say how tokens are chosen, and the server's defaults for them.
#pragma once

#include "server/api/endpoints.h"
#include "server/chat/token_filter.h"

namespace windlass {

// From the model, --generation-config and --override-generation-config. Throws, naming the setting at fault.
GenerationDefaults read_generation_defaults(const ServiceFlags& flags, const ModelInfo& model,
                                            const std::filesystem::path& folder);

SamplingParams read_sampling(const Call& call);
// The server's next, if the field is absent or -1.
std::uint64_t read_seed(const Call& call);
// From `allowed_token_ids` and `bad_words`. Null if there is neither.
std::shared_ptr<const TokenFilter> read_token_filter(const Call& call);

}  // namespace windlass
