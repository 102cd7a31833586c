// The Responses API's spelling of a reply: each block is an output item.
#pragma once

#include "server/api/reply_events.h"
#include "server/api/response_tools.h"

namespace windlass {

// `record` is completed and stored when the reply ends, before the client learns that it has.
std::unique_ptr<Responder> response_writer(const Call& call, const ReplyJob& job, ReplySyntax syntax,
                                           ResponseTools tools, std::optional<StoredResponse> record);

}  // namespace windlass
