// Steps that plan their launches from an input's contents read it here.
#pragma once

#include <cstring>
#include <vector>

#include "gpu/steps/step.h"

namespace windlass::gpu {

// A copy, since the caller's bytes need not be aligned.
template <class Record>
std::vector<Record> host_records(const Recorder& recorder, const Node& node, std::size_t input) {
  const Value& value = node.inputs[input];
  const Bytes bytes = recorder.host_bytes(value);
  if (bytes.size() != value.type().bytes(recorder.extents())) {
    throw GraphError(std::string(name_of(node.op)) + " on OpenCL needs its operand " + std::to_string(input) +
                     " to be an Input");
  }
  std::vector<Record> records(bytes.size() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), bytes.data(), records.size() * sizeof(Record));
  return records;
}

}  // namespace windlass::gpu
