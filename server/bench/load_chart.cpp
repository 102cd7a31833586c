// A sweep as an SVG: two panels of latency against throughput.
#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "server/bench/load_report.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr int kPlotWidth = 380;
constexpr int kPlotHeight = 280;
constexpr int kMargin = 70;
constexpr int kLegendRow = 20;

// Told apart with any kind of colour blindness.
constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};

struct Series {
  std::string server;
  const char* colour;
  std::vector<const LoadSummary*> runs{};
};

// From zero, in round steps, to just past `largest`.
struct Axis {
  double step = 1;
  int steps = 1;

  explicit Axis(double largest) {
    if (largest <= 0) return;
    const double decade = std::pow(10, std::floor(std::log10(largest / 5)));
    const double least = largest / 5 / decade;
    step = decade * (least > 5 ? 10 : least > 2 ? 5 : 2);
    steps = static_cast<int>(largest / step) + 1;
  }
  double share(double value) const { return value / (step * steps); }
};

std::string escape(const std::string& text) {
  return replace_all(replace_all(replace_all(text, "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
}

double throughput(const LoadSummary& run) { return run.per_second(run.output_tokens); }

std::vector<Series> by_server(const std::vector<LoadSummary>& summaries) {
  std::vector<Series> all;
  for (const LoadSummary& run : summaries) {
    auto series = std::ranges::find(all, run.server, &Series::server);
    if (series == all.end()) series = all.insert(series, {run.server, kColours[all.size() % kColours.size()]});
    if (run.succeeded > 0) series->runs.push_back(&run);
  }
  return all;
}

template <class Content>
void text(std::ostream& svg, double x, double y, const char* anchor, const Content& content) {
  svg << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "'>" << content << "</text>\n";
}

void draw_axes(std::ostream& svg, const Axis& across, const Axis& up, const char* title) {
  for (int tick = 0; tick <= across.steps; ++tick) {
    const double x = kPlotWidth * across.share(tick * across.step);
    svg << "<path d='M" << x << " 0V" << kPlotHeight << "' stroke='#ddd'/>\n";
    text(svg, x, kPlotHeight + 18, "middle", tick * across.step);
  }
  for (int tick = 0; tick <= up.steps; ++tick) {
    const double y = kPlotHeight * (1 - up.share(tick * up.step));
    svg << "<path d='M0 " << y << "H" << kPlotWidth << "' stroke='#ddd'/>\n";
    text(svg, -8, y + 4, "end", tick * up.step);
  }
  text(svg, kPlotWidth / 2.0, -14, "middle", title);
  text(svg, kPlotWidth / 2.0, kPlotHeight + 38, "middle", "Output tokens a second");
}

void draw_panel(std::ostream& svg, const std::vector<Series>& all, Latency LoadSummary::* latency, const char* title) {
  double widest = 0;
  double highest = 0;
  for (const Series& series : all) {
    for (const LoadSummary* run : series.runs) {
      widest = std::max(widest, throughput(*run));
      highest = std::max(highest, (run->*latency).p99);
    }
  }
  const Axis across(widest);
  const Axis up(highest);
  draw_axes(svg, across, up, title);

  const auto x = [&](const LoadSummary* run) { return kPlotWidth * across.share(throughput(*run)); };
  const auto y = [&](double ms) { return kPlotHeight * (1 - up.share(ms)); };
  for (const Series& series : all) {
    for (const auto percentile : {&Latency::p50, &Latency::p99}) {
      svg << "<polyline fill='none' stroke='" << series.colour << "' "
          << (percentile == &Latency::p50 ? "stroke-width='2'" : "stroke-dasharray='4'") << " points='";
      for (const LoadSummary* run : series.runs) svg << x(run) << ',' << y(run->*latency.*percentile) << ' ';
      svg << "'/>\n";
    }
    // A ring marks a load at which some requests failed.
    for (const LoadSummary* run : series.runs) {
      svg << "<circle r='4' cx='" << x(run) << "' cy='" << y((run->*latency).p50) << "' stroke='" << series.colour
          << "' fill='" << (run->failed() > 0 ? "white" : series.colour) << "'><title>" << run->load.name() << ", "
          << run->failed() << " failed</title></circle>\n";
    }
  }
}

}  // namespace

std::string load_report_svg(const std::vector<LoadSummary>& summaries) {
  const std::vector<Series> all = by_server(summaries);
  const int width = 2 * kPlotWidth + 5 * kMargin / 2;
  const int legend = kPlotHeight + 2 * kMargin - kLegendRow;
  const std::int64_t height = legend + kLegendRow * (std::ssize(all) + 1);

  std::ostringstream svg;
  svg << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 " << width << ' ' << height << "' width='" << width
      << "' font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n";
  svg << "<g transform='translate(" << kMargin << " 40)'>\n";
  draw_panel(svg, all, &LoadSummary::first_token, "Time to first token, ms");
  svg << "</g>\n<g transform='translate(" << kPlotWidth + 2 * kMargin << " 40)'>\n";
  draw_panel(svg, all, &LoadSummary::per_token, "Time per output token, ms");
  svg << "</g>\n";

  int y = legend;
  for (const Series& series : all) {
    svg << "<path d='M" << kMargin << ' ' << y - 4 << "h24' stroke-width='2' stroke='" << series.colour << "'/>\n";
    text(svg, kMargin + 32, y, "start", escape(series.server));
    y += kLegendRow;
  }
  text(svg, kMargin, y, "start", "Solid: median. Dashed: 99th percentile. A ring: some requests failed.");
  svg << "</svg>\n";
  return svg.str();
}

}  // namespace windlass
