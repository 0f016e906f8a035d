#pragma once

// Everything here is made from a JSON document alone, so the command line renders just what the daemon would.

#include <string>

#include "watchdog/report/document.hpp"

namespace headroom::report {

enum class Colour : bool { no, yes };

/// The room report, as aligned text that ends with the conclusion.
[[nodiscard]] std::string render_room(Node stats, Colour colour = Colour::no);

/// A stored report of a restart or a recycle.
[[nodiscard]] std::string render_restart(Node report, Colour colour = Colour::no);

/// Prometheus's text format.
[[nodiscard]] std::string render_metrics(Node stats);

/// What one entry of `growth` has gained, and which of the `suspects` is behind it, in a sentence.
[[nodiscard]] std::string explain_growth(Node growth, Node suspects);

/// What the figures come to, in a sentence or two.
[[nodiscard]] std::string conclude(Node stats);

}  // namespace headroom::report
