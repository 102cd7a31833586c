#include "server/hub/hub.h"

#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <set>

#include "model_runner/checkpoint/adapter_files.h"
#include "model_runner/gguf/container.h"
#include "model_runner/pooling/sentence_files.h"
#include "model_runner/sha256.h"
#include "server/chat/vocabulary_files.h"
#include "server/hub/client.h"
#include "server/hub/gguf_choice.h"
#include "server/support/json.h"
#include "server/support/log.h"
#include "server/support/text.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kWeightIndex = "model.safetensors.index.json";
constexpr const char* kAnyProjector = "mmproj.gguf";
constexpr std::array kSmallFiles = {"config.json",
                                    "generation_config.json",
                                    "tokenizer.json",
                                    "tokenizer_config.json",
                                    "chat_template.jinja",
                                    "chat_template.json",
                                    "processor_config.json",
                                    "preprocessor_config.json",
                                    "video_preprocessor_config.json",
                                    "special_tokens_map.json",
                                    "modules.json",
                                    "additional_chat_templates/tool_use.jinja"};
// Wanted only where there is no tokenizer.json.
constexpr std::array kOlderVocabulary = {"vocab.json", "merges.txt", "tokenizer.model", "vocab.txt",
                                         "added_tokens.json"};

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

// Replicas that share a cache take turns, and the later ones find the work done. Some mounts have no locks.
std::unique_ptr<FILE, int (*)(FILE*)> take_turn(const fs::path& path) {
  std::unique_ptr<FILE, int (*)(FILE*)> lock(std::fopen(path.c_str(), "ae"), std::fclose);
  if (!lock) throw std::runtime_error("cannot write " + path.string());
  flock(fileno(lock.get()), LOCK_EX);
  return lock;
}

// One model's part of the cache.
class Repository {
 public:
  Repository(const std::string& name, std::string tag, const HubQuery& query, const HubSettings& settings)
      : name_(name), tag_(std::move(tag)), query_(query), makes_links_(settings.makes_links) {
    const std::string folder = "models--" + replace_all(name, "/", "--");
    root_ = settings.cache / folder;
    locks_ = settings.cache / ".locks" / folder;
    commit_ = read_line(reference());
    if (commit_.empty()) commit_ = query_.revision;
  }

  fs::path snapshot() const { return root_ / "snapshots" / commit_; }

  // Empty unless the cache has enough to run.
  fs::path usable() const {
    if (has_usable_folder()) return snapshot();
    const std::optional<GgufChoice> choice = cached_gguf();
    return choice ? snapshot() / choice->parts.front() : "";
  }

  // Another program may have cached only the files that it needed.
  bool is_complete() const {
    if (!has_usable_folder()) {
      const std::optional<GgufChoice> choice = cached_gguf();
      return choice && (choice->projector || !query_.projector || fs::exists(absence(kAnyProjector)));
    }
    // `hf download` keeps the commit's list of files. Other programs mark each file that they found missing.
    const std::optional<Json> tree = try_parse_json(read_line(root_ / "trees" / (commit_ + ".json")));
    const bool is_listed = tree && tree->contains("files");
    const auto is_settled = [&](const std::string& file) {
      return has(file) || fs::exists(absence(file)) || (is_listed && !tree->at("files").contains(file));
    };
    return std::ranges::all_of(kSmallFiles, is_settled) && std::ranges::all_of(pooling_files(), is_settled) &&
           (has("tokenizer.json") || std::ranges::all_of(kOlderVocabulary, is_settled));
  }

  void update(HubClient& hub) {
    const Listing listing = hub.list();
    const std::set<std::string>& files = listing.files;
    const bool has_weights = files.contains(kWeights) || files.contains(kWeightIndex);
    const bool adapts = !has_weights && files.contains(kAdapterConfig);
    const bool has_enough =
        query_.only_tokenizer
            ? std::ranges::any_of(kVocabularyFiles, [&](const char* file) { return files.contains(file); })
            : has_weights || adapts || (!query_.weights && files.contains("config.json"));
    if (!tag_.empty() || (!has_enough && has_gguf(files))) return update_gguf(hub, listing);
    if (!query_.only_tokenizer && !adapts && !files.contains("config.json"))
      throw std::runtime_error(name_ + " has no config.json");
    if (query_.weights && !(adapts ? files.contains(kAdapterWeights) : has_weights)) {
      throw std::runtime_error(name_ + " has no " + (adapts ? kAdapterWeights : kWeights) +
                               "; Windlass reads only safetensors and GGUF");
    }

    commit_ = checked(listing.commit, "a commit");
    const auto settle = [&](const std::string& file) {
      files.contains(file) ? fetch(hub, file) : write_file(absence(file), "");
    };
    std::ranges::for_each(kSmallFiles, settle);
    std::ranges::for_each(pooling_files(), settle);
    if (!files.contains("tokenizer.json")) std::ranges::for_each(kOlderVocabulary, settle);
    if (adapts) fetch(hub, kAdapterConfig);
    if (query_.weights && !adapts && !files.contains(kWeights)) fetch(hub, kWeightIndex);
    const std::set<std::string> weights =
        query_.weights && files.contains(kWeights) ? std::set<std::string>{kWeights} : weight_files();
    if (query_.before_weights && !adapts && !has_all(weights)) query_.before_weights(snapshot());
    for (const std::string& file : weights) fetch(hub, file);
    remember_commit();
  }

 private:
  bool has_usable_folder() const {
    if (!tag_.empty()) return false;
    return query_.only_tokenizer ? vocabulary_file(snapshot()).has_value()
                                 : (has("config.json") || is_adapter(snapshot())) && has_all(weight_files());
  }

  std::optional<GgufChoice> cached_gguf() const {
    std::optional<GgufChoice> choice = choose_gguf(list_gguf(snapshot()), tag_);
    return choice && has_all({choice->parts.begin(), choice->parts.end()}) ? choice : std::nullopt;
  }

  void update_gguf(HubClient& hub, const Listing& listing) {
    const GgufChoice choice = require_gguf(listing.files, tag_, name_);
    commit_ = checked(listing.commit, "a commit");
    const auto fetch_checked = [&](const std::string& file) {
      for (const std::string& step : split(file, '/')) checked(step, "part of a file's name");
      fetch(hub, file);
    };
    std::ranges::for_each(choice.parts, fetch_checked);
    if (!choice.projector) write_file(absence(kAnyProjector), "");
    if (choice.projector && query_.projector && !query_.only_tokenizer) fetch_checked(*choice.projector);
    remember_commit();
  }

  void remember_commit() const {
    if (commit_ != query_.revision && read_line(reference()) != commit_) write_file(reference(), commit_);
  }

  bool has(const std::string& file) const { return fs::exists(snapshot() / file); }
  bool has_all(const std::set<std::string>& files) const {
    return std::ranges::all_of(files, [this](const std::string& file) { return has(file); });
  }
  fs::path absence(const std::string& file) const { return root_ / ".no_exist" / commit_ / file; }
  fs::path reference() const { return root_ / "refs" / query_.revision; }

  // What sentence-transformers saves, beside modules.json.
  std::vector<std::string> pooling_files() const {
    if (!has("modules.json") || query_.only_tokenizer) return {};
    std::vector<std::string> files = {"sentence_bert_config.json", "config_sentence_transformers.json"};
    for (const Stage& stage : read_stages(snapshot())) {
      if (stage.folder.empty() || stage.kind == "Normalize") continue;
      files.push_back(checked(stage.folder, "a module's folder") + "/config.json");
      if (stage.kind == "Dense") files.push_back(stage.folder + '/' + kWeights);
    }
    return files;
  }

  // The single file comes first, as in transformers: a converted model often keeps the index of its original's shards.
  std::set<std::string> weight_files() const {
    if (!query_.weights) return {};
    if (is_adapter(snapshot())) return {kAdapterWeights};
    if (has(kWeights) || !has(kWeightIndex)) return {kWeights};
    const Json index = read_json_file(snapshot() / kWeightIndex);
    std::set<std::string> shards;
    for (const Json& shard : index.at("weight_map")) shards.insert(checked(shard.get<std::string>(), "a shard"));
    return shards;
  }

  void fetch(HubClient& hub, const std::string& file) const {
    if (has(file)) return;
    const RemoteFile expected = hub.describe(commit_, file);
    const fs::path blob = root_ / "blobs" / checked(expected.etag, "the etag of " + file);
    const fs::path target = snapshot() / file;
    for (const fs::path& folder : {blob.parent_path(), target.parent_path(), locks_}) fs::create_directories(folder);

    const auto turn = take_turn(locks_ / (expected.etag + ".lock"));
    if (has(file)) return;
    const bool is_new = !fs::exists(blob);
    const fs::path partial = blob.string() + ".incomplete";
    if (is_new) {
      hub.download(commit_, file, partial, expected.size);
      verify(partial, expected, file);
      fs::rename(partial, blob);
    }
    fs::remove(target);  // a link whose blob had been deleted
    std::error_code no_links;
    if (makes_links_) fs::create_symlink(blob.lexically_relative(target.parent_path()), target, no_links);
    if (makes_links_ && !no_links) return;
    // With no links, the snapshot holds the file itself. An older blob is copied, since something else may point at it.
    if (!is_new) fs::copy_file(blob, partial, fs::copy_options::overwrite_existing);
    fs::rename(is_new ? blob : partial, target);
  }

  std::string name_;
  std::string tag_;
  const HubQuery& query_;
  bool makes_links_;
  fs::path root_;
  fs::path locks_;
  std::string commit_;
};

fs::path find_in_folder(const fs::path& folder, const std::string& tag, const HubQuery& query) {
  const bool has_others =
      exists(folder / kWeights) || exists(folder / kWeightIndex) || is_adapter(folder) ||
      (query.only_tokenizer ? vocabulary_file(folder).has_value() : !query.weights && exists(folder / "config.json"));
  if (tag.empty() && has_others) return folder;
  const std::set<std::string> files = list_gguf(folder);
  return tag.empty() && !has_gguf(files) ? folder : folder / require_gguf(files, tag, folder).parts.front();
}

}  // namespace

fs::path find_model(const std::string& given, const HubQuery& query) {
  if (gguf::is_gguf(given)) return given;
  const std::size_t colon = fs::exists(given) ? std::string::npos : given.rfind(':');
  const std::string name = given.substr(0, colon);
  const std::string tag = colon == std::string::npos ? "" : given.substr(colon + 1);
  if (fs::is_directory(name)) return find_in_folder(name, tag, query);
  if (fs::exists(name))
    throw std::runtime_error(name + " is a file, and not GGUF; name the folder that holds config.json");
  if (name.ends_with(".gguf") &&
      (!is_hub_name(name) || !contains(name, "/") || fs::exists(fs::path(name).parent_path())))
    throw std::runtime_error("there is no file " + name);
  if (!is_hub_name(name)) throw std::runtime_error("there is no folder " + given);

  const HubSettings settings = read_hub_settings(query);
  Repository repository(name, tag, query, settings);
  fs::path cached = repository.usable();
  if (repository.is_complete()) return cached;
  if (settings.offline) {
    if (!cached.empty()) return cached;
    throw std::runtime_error("'" + given + "' is not in the cache, " + settings.cache.string() +
                             ", and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set");
  }
  try {
    log_info("Fetching " + name);
    HubClient hub(settings, name, query.revision, cached.empty());
    repository.update(hub);
    const fs::path fetched = repository.usable();
    return fetched.empty() ? repository.snapshot() : fetched;
  } catch (const std::exception& error) {
    if (cached.empty()) throw;
    log_warning(std::string("Using the cached files: ") + error.what());
    return cached;
  }
}

}  // namespace windlass
