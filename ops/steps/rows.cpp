// Ops that pick, replace, normalise or rotate whole rows.
#include <cmath>
#include <cstring>

#include "graph/rope_layout.h"
#include "graph/strided.h"
#include "ops/steps/step.h"

namespace windlass::cpu {

LoadedNorm::LoadedNorm(const op::Norm& norm)
    : kind_(norm.kind),
      epsilon_(norm.epsilon),
      gain_(norm.gain.read_floats()),
      shift_(norm.shift ? norm.shift.read_floats() : std::vector<float>()) {}

void LoadedNorm::apply(const Kernels& kernels, const float* x, float* out) const {
  kernels.normalise({kind_, epsilon_, gain_.data(), shift_.empty() ? nullptr : shift_.data()}, x, out, gain_.size());
}

Step make_step(const op::Gather&, const Site& site) {
  return [site](const Extents& extents) {
    const GatherLayout layout = gather_layout(site.node, extents);
    const Buffer& out = site.outputs[0];
    site.device.pool.for_rows(layout.outer * layout.picks, layout.inner, [&](std::int64_t row, int) {
      const std::int64_t picked =
          row / layout.picks * layout.length + site.inputs[1].as<std::int32_t>()[row % layout.picks];
      std::memcpy(out.at(row * layout.inner), site.inputs[0].at(picked * layout.inner),
                  layout.inner * size_of(out.type));
    });
  };
}

Step make_step(const op::Embed& embed, const Site& site) {
  const std::shared_ptr<const PackedWeight> table = site.device.find_packed(embed.table);
  site.device.reserve_thread_scratch(table->depth());
  return [site, table, width = embed.table.columns(), scale = embed.scale](const Extents& extents) {
    site.device.pool.for_rows(site.input_type(0).elements(extents), width, [&](std::int64_t row, int thread) {
      const std::int32_t id = site.inputs[0].as<std::int32_t>()[row];
      float* values = site.device.thread_scratch(thread);
      table->unpack_row(id >= 0 ? id : site.inputs[1].as<std::int32_t>()[-1 - id], values);
      for (std::int64_t i = 0; i < width; ++i) values[i] *= scale;
      site.outputs[0].write(site.device.kernels, row * width, width, values);
    });
  };
}

Step make_step(const op::OverlayRows& overlay, const Site& site) {
  const std::int64_t width = site.input_type(0).width();
  site.device.reserve_thread_scratch(2 * width);
  return [site, width, add = overlay.add](const Extents& extents) {
    const Kernels& kernels = site.device.kernels;
    site.device.pool.for_rows(site.input_type(0).rows(extents), width, [&](std::int64_t row, int thread) {
      float* scratch = site.device.thread_scratch(thread);
      const std::int64_t source = site.inputs[2].as<std::int32_t>()[row];
      const float* values = site.inputs[0].read(kernels, row * width, width, scratch);
      if (source >= 0) {
        const float* other = site.inputs[1].read(kernels, source * width, width, scratch + width);
        if (add) kernels.add(values, other, scratch, width);
        values = add ? scratch : other;
      }
      site.outputs[0].write(kernels, row * width, width, values);
    });
  };
}

Step make_step(const op::WriteRows&, const Site& site) {
  const std::int64_t width = site.input_type(0).width();
  site.device.reserve_thread_scratch(width);
  return [site, width](const Extents& extents) {
    const Kernels& kernels = site.device.kernels;
    site.device.pool.for_rows(site.input_type(0).rows(extents), width, [&](std::int64_t row, int thread) {
      const float* values = site.inputs[0].read(kernels, row * width, width, site.device.thread_scratch(thread));
      site.inputs[1].write(kernels, site.inputs[2].as<std::int32_t>()[row] * width, width, values);
    });
  };
}

Step make_step(const op::Norm& norm, const Site& site) {
  const std::int64_t width = site.input_type(0).width();
  site.device.reserve_thread_scratch(2 * width);
  return [site, width, loaded = LoadedNorm(norm), scale = norm.scale](const Extents& extents) {
    const Kernels& kernels = site.device.kernels;
    site.device.pool.for_rows(site.input_type(0).rows(extents), width, [&](std::int64_t row, int thread) {
      float* scratch = site.device.thread_scratch(thread);
      float* out = site.outputs[0].target(row * width, scratch);
      loaded.apply(kernels, site.inputs[0].read(kernels, row * width, width, scratch), out);
      if (const Buffer& residual = site.inputs[1]) {
        kernels.add(out, residual.read(kernels, row * width, width, scratch + width), out, width);
        if (scale != 1) kernels.scale(out, scale, out, width);
      }
      site.outputs[0].write(kernels, row * width, width, out);
    });
  };
}

Step make_step(const op::RopeTables& tables, const Site& site) {
  constexpr std::int64_t kCostOfAnAngle = 16;  // in elements of a plain loop
  return [site, &tables](const Extents& extents) {
    const std::int64_t tokens = site.node.outputs[0].rows(extents);
    const std::int64_t pairs = std::ssize(tables.frequencies);
    site.device.pool.for_rows(tokens, pairs * kCostOfAnAngle, [&](std::int64_t token, int) {
      const bool is_long = site.inputs[1] && site.inputs[1].as<std::int32_t>()[token] != 0;
      const std::vector<float>& frequencies = is_long ? tables.long_frequencies : tables.frequencies;
      for (std::int64_t pair = 0; pair < pairs; ++pair) {
        const std::int32_t position = site.inputs[0].as<std::int32_t>()[tables.axis[pair] * tokens + token];
        const float angle = static_cast<float>(position) * frequencies[pair];
        site.outputs[0].as<float>()[token * pairs + pair] = tables.amplitude * std::cos(angle);
        site.outputs[1].as<float>()[token * pairs + pair] = tables.amplitude * std::sin(angle);
      }
    });
  };
}

Step make_step(const op::Rope& rope, const Site& site) {
  const std::int64_t width = site.input_type(0).width();
  site.device.reserve_thread_scratch(3 * width);
  return [site, rope, width](const Extents& extents) {
    const Kernels& kernels = site.device.kernels;
    const RopeLayout layout = *rope_layout(site.node, extents);
    site.device.pool.for_rows(layout.outer * layout.shared * layout.inner, width, [&](std::int64_t head, int thread) {
      const std::int64_t table_row = head / (layout.shared * layout.inner) * layout.inner + head % layout.inner;
      float* scratch = site.device.thread_scratch(thread);
      const auto table = [&](int input) {
        return site.inputs[input].read(kernels, table_row * rope.table_width, rope.table_width,
                                       scratch + input * width);
      };
      float* x = site.outputs[0].target(head * width, scratch);
      kernels.widen(site.inputs[0].at(head * width), site.inputs[0].type, x, width);
      kernels.rotate({.rope = rope, .cos = table(1), .sin = table(2), .heads = 1, .head_size = width}, x);
      site.outputs[0].write(kernels, head * width, width, x);
    });
  };
}

}  // namespace windlass::cpu
