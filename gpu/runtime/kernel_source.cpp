#include "gpu/runtime/kernel_source.h"

#include <set>
#include <sstream>

namespace windlass::gpu {
namespace {

void append_file(const std::string& name, std::set<std::string>& included, std::string& source) {
  if (!included.insert(name).second) return;
  const auto file = kernel_files().find(name);
  if (file == kernel_files().end()) throw BuildError("there is no kernel file " + name);

  // So that a build log names the file and line.
  const auto resume_at = [&](int line) { source += "#line " + std::to_string(line) + " \"" + name + "\"\n"; };
  constexpr std::string_view kInclude = "#include \"";
  resume_at(1);
  std::istringstream lines{std::string(file->second)};
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (line.starts_with(kInclude)) {
      append_file(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()), included, source);
      resume_at(number + 1);
    } else {
      source += line == "#pragma once" ? "\n" : line + "\n";
    }
  }
}

}  // namespace

std::string kernel_source(const KernelSpec& spec) {
  auto defines = spec.defines;
  defines.insert({{"F32", code_of(DType::f32)},
                  {"F16", code_of(DType::f16)},
                  {"BF16", code_of(DType::bf16)},
                  {"I32", code_of(DType::i32)},
                  {"U8", code_of(DType::u8)},
                  {"TIER_PORTABLE", static_cast<int>(Tier::portable)},
                  {"TIER_MMA", static_cast<int>(Tier::mma)},
                  {"TIER_WGMMA", static_cast<int>(Tier::wgmma)}});
  defines["GROUP"] = spec.group_size;
  defines["TIER"] = static_cast<int>(spec.tier);
  std::string source;
  for (const auto& [name, value] : defines) source += "#define " + name + " " + std::to_string(value) + "\n";
  std::set<std::string> included;
  append_file("common.cl", included, source);
  append_file(spec.file, included, source);
  return source;
}

}  // namespace windlass::gpu
