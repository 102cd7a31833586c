#include "server/hub/hub.h"

#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <set>

#include "model_runner/sha256.h"
#include "server/command_line.h"
#include "server/hub/transfer.h"
#include "server/json.h"
#include "server/log.h"
#include "server/text.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kWeightIndex = "model.safetensors.index.json";
constexpr std::array kSmallFiles = {"config.json",
                                    "generation_config.json",
                                    "tokenizer.json",
                                    "tokenizer_config.json",
                                    "chat_template.jinja",
                                    "chat_template.json",
                                    "processor_config.json",
                                    "preprocessor_config.json",
                                    "video_preprocessor_config.json",
                                    "special_tokens_map.json"};

// Names from the command line and from the hub become paths, so none may leave its folder.
bool is_plain(std::string_view name) {
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  });
}

std::string checked(std::string name, const std::string& what) {
  if (!is_plain(name)) throw std::runtime_error("the hub gave '" + name + "' as " + what);
  return name;
}

bool is_hub_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  return is_plain(name.substr(0, slash)) && (slash == std::string_view::npos || is_plain(name.substr(slash + 1)));
}

fs::path hub_home() {
  if (std::string home = environment("HF_HOME"); !home.empty()) return home;
  const fs::path cache = environment("XDG_CACHE_HOME");
  return (cache.empty() ? fs::path(environment("HOME")) / ".cache" : cache) / "huggingface";
}

std::string read_line(const fs::path& path) { return fs::exists(path) ? std::string(trim(read_file(path))) : ""; }

void write_file(const fs::path& path, const std::string& text) {
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(path) << text << std::flush)) throw std::runtime_error("cannot write " + path.string());
}

std::string sha256_of(const fs::path& path) {
  Sha256 digest;
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(1 << 20);
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) digest.add(std::span(block).first(file.gcount()));
  return to_hex(digest.finish());
}

// A large file's etag is its SHA-256.
void verify(const fs::path& partial, const RemoteFile& expected, const std::string& file) {
  const bool right_size = expected.size == 0 || fs::file_size(partial) == expected.size;
  if (right_size && (expected.etag.size() != 64 || sha256_of(partial) == expected.etag)) return;
  fs::remove(partial);
  throw std::runtime_error(file + " does not match its digest and was deleted; try again");
}

class Repository {
 public:
  Repository(const std::string& name, HubQuery query) : name_(name), query_(std::move(query)) {
    fs::path cache = environment("HF_HUB_CACHE");
    if (cache.empty()) cache = hub_home() / "hub";
    const std::string folder = "models--" + replace_all(name, "/", "--");
    root_ = cache / folder;
    locks_ = cache / ".locks" / folder;
    commit_ = read_line(root_ / "refs" / query_.revision);
    if (commit_.empty()) commit_ = query_.revision;
  }

  fs::path snapshot() const { return root_ / "snapshots" / commit_; }

  bool is_usable() const {
    return has("config.json") &&
           std::ranges::all_of(weight_files(), [this](const std::string& file) { return has(file); });
  }

  // Another program may have cached only the files that it needed.
  bool is_complete() const {
    return is_usable() && std::ranges::all_of(
                              kSmallFiles, [this](const char* file) { return has(file) || fs::exists(absence(file)); });
  }

  void update() {
    const std::string revision = query_.revision == "main" ? "" : "/revision/" + url_escape(query_.revision);
    const Json listing = parse_json(fetch_text(remote("api/models/" + name_ + revision)));
    std::set<std::string> files;
    for (const Json& sibling : listing.at("siblings")) files.insert(sibling.at("rfilename").get<std::string>());
    if (!files.contains("config.json")) throw std::runtime_error(name_ + " has no config.json");
    if (query_.weights && !files.contains(kWeights) && !files.contains(kWeightIndex)) {
      throw std::runtime_error(name_ + " has no " + kWeights + "; Windlass reads only safetensors");
    }

    commit_ = checked(listing.at("sha").get<std::string>(), "a commit");
    for (const char* file : kSmallFiles) files.contains(file) ? fetch(file) : write_file(absence(file), "");
    if (query_.weights && files.contains(kWeightIndex)) fetch(kWeightIndex);
    for (const std::string& file : weight_files()) fetch(file);
    if (commit_ != query_.revision) write_file(root_ / "refs" / query_.revision, commit_);
  }

 private:
  bool has(const std::string& file) const { return fs::exists(snapshot() / file); }
  fs::path absence(const std::string& file) const { return root_ / ".no_exist" / commit_ / file; }

  std::set<std::string> weight_files() const {
    if (!query_.weights) return {};
    if (!has(kWeightIndex)) return {kWeights};
    const Json index = read_json_file(snapshot() / kWeightIndex);
    std::set<std::string> shards;
    for (const Json& shard : index.at("weight_map")) shards.insert(checked(shard.get<std::string>(), "a shard"));
    return shards;
  }

  static Remote remote(const std::string& path) {
    std::string endpoint = environment("HF_ENDPOINT");
    if (endpoint.empty()) endpoint = "https://huggingface.co";
    if (!endpoint.ends_with('/')) endpoint += '/';
    const std::string token(trim(environment("HF_TOKEN")));
    return {endpoint + path, token.empty() ? read_line(hub_home() / "token") : token};
  }

  void fetch(const std::string& file) const {
    if (has(file)) return;
    const Remote source = remote(name_ + "/resolve/" + commit_ + "/" + file);
    const RemoteFile expected = describe(source);
    const fs::path blob = root_ / "blobs" / checked(expected.etag, "the etag of " + file);
    for (const fs::path& folder : {blob.parent_path(), snapshot(), locks_}) fs::create_directories(folder);

    // Replicas that share a cache take turns, and the later ones find the work done.
    const fs::path lock_path = locks_ / (expected.etag + ".lock");
    const std::unique_ptr<FILE, int (*)(FILE*)> lock(std::fopen(lock_path.c_str(), "ae"), std::fclose);
    if (!lock || flock(fileno(lock.get()), LOCK_EX) != 0) throw std::runtime_error("cannot lock " + lock_path.string());
    if (!fs::exists(blob)) {
      const fs::path partial = blob.string() + ".incomplete";
      download(source, partial, expected.size, file);
      verify(partial, expected, file);
      fs::rename(partial, blob);
    }
    if (has(file)) return;
    fs::remove(snapshot() / file);  // a link whose blob had been deleted
    fs::create_symlink(fs::path("../../blobs") / expected.etag, snapshot() / file);
  }

  std::string name_;
  HubQuery query_;
  fs::path root_;
  fs::path locks_;
  std::string commit_;
};

std::string explain(const TransferError& error, const std::string& name) {
  if (error.status == 401 || error.status == 403 || error.status == 404) {
    return "'" + name + "' is neither a folder nor a model that the hub lets us read (" + error.what() +
           "). Check the name, and set HF_TOKEN if the model is gated or private";
  }
  return "cannot download '" + name + "': " + error.what();
}

}  // namespace

fs::path find_model(const std::string& name, const HubQuery& query) {
  if (fs::is_directory(name)) return name;
  if (fs::exists(name)) throw std::runtime_error(name + " is a file; name the folder that holds config.json");
  if (!is_hub_name(name)) throw std::runtime_error("there is no folder " + name);

  Repository repository(name, query);
  if (repository.is_complete()) return repository.snapshot();
  fs::path cached = repository.is_usable() ? repository.snapshot() : "";
  if (const std::string offline = environment("HF_HUB_OFFLINE"); !offline.empty() && parse_switch(offline)) {
    if (cached.empty()) throw std::runtime_error("'" + name + "' is not in the cache, and HF_HUB_OFFLINE is set");
    return cached;
  }
  try {
    log_info("Fetching " + name);
    repository.update();
    return repository.snapshot();
  } catch (const TransferError& error) {
    if (cached.empty()) throw std::runtime_error(explain(error, name));
    log_warning(std::string("Using the cached files: ") + error.what());
    return cached;
  }
}

}  // namespace windlass
