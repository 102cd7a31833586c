// A checkpoint, opened: what it is, and its equations as graphs of primitives.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/backend.h"
#include "model_runner/cache_plan.h"
#include "model_runner/media.h"

namespace windlass {

// The names by which a model's graphs and the runner meet.
namespace port {
// Inputs of the text graph, all i32.
inline constexpr const char* kTokens = "tokens";                 // [tokens]; -1 - slot reads the slot's last token
inline constexpr const char* kPositions = "positions";           // [ModelInfo::position_axes, tokens]
inline constexpr const char* kLongRope = "long_rope";            // [tokens], not 0 past ModelInfo::long_rope_from
inline constexpr const char* kKeyEnds = "key_ends";              // [tokens]: as op::PagedAttention has them
inline constexpr const char* kPages = "pages";                   // [pages], of all page tables
inline constexpr const char* kLogitRows = "logit_rows";          // [rows]: which tokens reach the output head
inline constexpr const char* kEmbeddingRows = "embedding_rows";  // [tokens], -1 for text; [cells] in the vision graph
// Each page table has its own of these, named by of_table().
inline constexpr const char* kSlots = "cache_slots";    // [tokens]
inline constexpr const char* kSequences = "sequences";  // [sequences, 4]: SequenceRow, or StateRow
inline std::string of_table(const char* name, int table) {
  return table == 0 ? name : name + ('_' + std::to_string(table));
}
// States.
inline constexpr const char* kLastTokens = "last_tokens";    // i32 [slots]
inline constexpr const char* kLogits = "logits";             // f32 [rows, vocabulary]: the text graph's output
inline constexpr const char* kDraftLogits = "draft_logits";  // likewise of the draft graph
// Of a model with an MTP head.
inline constexpr const char* kHidden = "hidden";  // f32 state [tokens, hidden]: the text graph's other output
inline constexpr const char* kHiddenRows =
    "hidden_rows";                                       // i32 [tokens]: those that the draft graph reads and replaces
inline constexpr const char* kPastFirst = "past_first";  // f32 [tokens, 1]: 0 at a sequence's first entry, else 1
}  // namespace port

// From generation_config.json.
struct SamplingDefaults {
  float temperature = 1;
  float top_p = 1;
  int top_k = 0;
  float min_p = 0;
  float repetition_penalty = 1;
};

struct VisionInfo {
  int max_batch_cells = 0;  // bounds the cells, windows and frames of any VisionBatch
  int max_media_tokens = 0;
  int patches_per_cell = 0;
  std::size_t values_per_embedding = 0;  // over all the states that hold embeddings, in the precision of products
  std::int64_t parameters = 0;
};

// What guesses on the model's own device: a smaller model, or the checkpoint's multi-token prediction (MTP) head.
// A head's cache entry i is made of the model's hidden state at token i and of token i + 1, and guesses token i + 2.
struct DrafterInfo {
  bool is_head = false;
  int vocabulary = 0;
  int max_positions = 0;
  int position_axes = 1;
  DType weight_type = DType::f32;
  int first_group = 0;  // its layers are in these groups of the cache. A head shares the model's
  int end_group = 0;
};

struct Pooling;  // model_runner/pooling/pooling.h

struct ModelInfo {
  std::string family;  // config.json's model_type
  int vocabulary = 0;
  int max_positions = 0;
  int position_axes = 1;
  DType weight_type = DType::f32;
  std::string quantization;  // as --quantization or the checkpoint names it; empty for none
  CachePlan cache;
  int long_rope_from = 0;           // if not 0, a sequence with more tokens takes other RoPE frequencies throughout
  bool two_way_images = false;      // an image's tokens see each other, so one step must compute them all
  std::vector<TokenId> eos_tokens;  // of config.json and generation_config.json together
  SamplingDefaults sampling;
  std::optional<VisionInfo> vision;
  std::shared_ptr<const Pooling> pooling{};  // null if it generates
  std::optional<DrafterInfo> drafter{};
  std::string head_fault{};  // why a stored MTP head is not used

  std::string weights_name() const { return quantization.empty() ? std::string(name_of(weight_type)) : quantization; }
};

struct DrafterOptions {
  enum class Head : std::uint8_t { unused, if_stored, required };
  Head head = Head::unused;
  std::filesystem::path model{};  // a draft model's folder or GGUF file, or empty
  std::string quantization{};     // of that model
};

struct ModelOptions {
  std::optional<DType> dtype;    // empty keeps weights as stored
  bool dummy_weights = false;    // seeded random weights; only config.json is needed
  std::string processor_kwargs;  // a JSON object, or empty
  // q8, q4 or fp8 quantises while loading, and q4_k_m is for dummy weights. Any other must be what is stored.
  std::string quantization{};
  int max_media_tokens = 0;           // if not 0, the Processor refuses media that needs more
  std::string config_overrides{};     // a JSON object to merge into config.json, or empty
  std::string runner = "auto";        // or generate, or pooling
  std::string convert = "auto";       // or none, embed or classify
  std::string pooler_config{};        // a JSON object that overrides how the checkpoint pools, or empty
  std::string projector{};            // a GGUF model's mmproj file, or "none"; if empty, the one beside it
  std::optional<DType> cache_type{};  // empty for that of the weights
  DrafterOptions drafter{};
};

class Model {
 public:
  virtual ~Model() = default;
  virtual const ModelInfo& info() const = 0;
  // Null for a text-only model.
  virtual std::shared_ptr<const Processor> processor() const = 0;
  // `precision` is what Linears and attention round their inputs to.
  virtual Graph text_graph(DType precision) const = 0;
  // Only if info().vision is set. Its outputs are writes to the states that the text graph reads embeddings from.
  virtual Graph vision_graph(DType precision) const = 0;
  // Only if info().drafter is set.
  virtual Graph draft_graph(DType precision) const = 0;
  // Only if that is a head: writes its keys and values for the rows of the last text run.
  virtual Graph head_cache_graph(DType precision) const = 0;
};

// Reads the configs and tensor headers of a folder or a GGUF file, but no weights. Throws, naming the file, tensor or
// setting at fault.
std::unique_ptr<Model> load_model(const std::filesystem::path& path, const ModelOptions& options = {});

// What load_model would give, as far as the configs can say, for a folder that has no weights yet.
std::unique_ptr<Model> outline_model(const std::filesystem::path& folder, ModelOptions options);

inline DType precision_on(const Backend& backend, const ModelInfo& model) {
  return precision_on(backend, model.weight_type);
}

}  // namespace windlass
