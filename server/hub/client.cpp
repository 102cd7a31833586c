#include "server/hub/client.h"

#include <algorithm>
#include <thread>

#include "server/support/json.h"
#include "server/support/log.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using std::chrono::seconds;

// huggingface_hub's: five retries, after 1, 2, 4, 8 and 8 seconds.
constexpr int kRetries = 5;
constexpr seconds kLongestBackOff{8};
// The hub counts requests in windows of five minutes. A host that asks for far longer is as good as down.
constexpr seconds kLongestRetryAfter{600};

// A name that is wrong or private gets a 401 too, whatever the token. A gated model gets one only with no valid token.
bool rejects_token(const TransferError& error) {
  const std::string said = to_lower(error.hub_message);
  return error.status == 401 &&
         (error.hub_code != "RepoNotFound" || contains(said, "credentials") || contains(said, "expired"));
}

}  // namespace

HubClient::HubClient(const HubSettings& settings, std::string name, std::string revision, bool patience)
    : endpoint_(settings.endpoint),
      token_(settings.token),
      name_(std::move(name)),
      revision_(std::move(revision)),
      retries_(patience ? kRetries : 0) {}

void HubClient::attempt(const std::string& path, const std::function<void(const Remote&)>& request) {
  for (int retries = 0;;) {
    try {
      return request({endpoint_ + path, token_});
    } catch (const TransferError& error) {
      if (error.status == 401 && !token_.empty()) {
        token_.clear();
        token_rejected_ = rejects_token(error);
        if (token_rejected_) log_warning("The hub rejects the token, so Windlass goes on without it");
        continue;
      }
      const seconds wait = error.retry_after.value_or(std::min(seconds(1 << retries), kLongestBackOff));
      if (!error.may_pass || retries++ == retries_ || wait > kLongestRetryAfter)
        throw std::runtime_error(explain(error));
      log_warning(std::string(error.what()) + "; trying again in " + std::to_string(wait.count()) + " s");
      std::this_thread::sleep_for(wait);
    }
  }
}

std::string HubClient::explain(const TransferError& error) const {
  const std::string model = "'" + name_ + "'";
  const std::string answer = std::string(" (") + error.what() + ")";
  if (error.hub_code == "RevisionNotFound") return model + " has no revision '" + revision_ + "'" + answer;
  if (token_rejected_ && error.status == 401) {
    return "the hub's token has expired or is invalid, and " + model + " cannot be read without one" + answer +
           ". Set HF_TOKEN to a new one";
  }
  if (error.hub_code == "GatedRepo") {
    return model + " is gated" + answer + ". Accept its licence at " + endpoint_ + name_ +
           (token_.empty() ? ", and set HF_TOKEN to a token of that account" : " with the account that HF_TOKEN is of");
  }
  if (error.hub_code == "RepoNotFound") {
    return model + " is neither a folder nor a model on the hub" + answer +
           ". Check the name, and set HF_TOKEN if the model is private";
  }
  if (error.hub_code.empty() && (error.status == 401 || error.status == 403 || error.status == 404)) {
    return model + " is neither a folder nor a model that the hub lets us read" + answer +
           ". Check the name, and set HF_TOKEN if the model is gated or private";
  }
  return "cannot download " + model + ": " + error.what() + (error.hub_message.empty() ? "" : ": " + error.hub_message);
}

Listing HubClient::list() {
  Listing listing;
  const std::string revision = revision_ == "main" ? "" : "/revision/" + url_escape(revision_);
  attempt("api/models/" + name_ + revision, [&](const Remote& remote) {
    const std::string text = fetch_text(remote);
    try {
      const Json json = Json::parse(std::string_view(text));
      listing.commit = json.at("sha").get<std::string>();
      for (const Json& sibling : json.at("siblings")) listing.files.insert(sibling.at("rfilename").get<std::string>());
    } catch (const Json::exception&) {
      throw not_the_hub(remote);
    }
  });
  return listing;
}

RemoteFile HubClient::describe(const std::string& commit, const std::string& file) {
  RemoteFile described;
  attempt(name_ + "/resolve/" + commit + "/" + file, [&](const Remote& remote) { described = fetch_head(remote); });
  return described;
}

void HubClient::download(const std::string& commit, const std::string& file, const std::filesystem::path& partial,
                         std::uintmax_t size) {
  attempt(name_ + "/resolve/" + commit + "/" + file,
          [&](const Remote& remote) { fetch_file(remote, partial, size, file); });
}

}  // namespace windlass
