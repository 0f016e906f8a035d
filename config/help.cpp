#include "config/help.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "config/options.hpp"

namespace headroom::config {
namespace {

constexpr std::array<std::string_view, 11> common_flags{"memory", "listen", "domain",   "cert",       "key",  "proxy",
                                                        "spa",    "env",    "env-file", "access-log", "admin"};

constexpr std::string_view other_commands = R"(  {0} check ...       Check the same flags and file, and start nothing
  {0} room            Say who holds the memory
  {0} reload          Take up a changed configuration or binary, losing no request
  {0} restart [APP]   Restart the daemon or one app, losing no request

)";

constexpr std::string_view examples = R"(Examples:
  {0} serve ./site --memory 32M
  {0} serve --memory 150M -- node app.js
  {0} serve ./public --domain example.org -- gunicorn -b '127.0.0.1:{{port}}' app:app
  {0} serve --config headroom.toml

)";

std::string row(std::string_view usage, std::string_view help, std::string_view default_text = "") {
  return fmt::format("  {:<26}  {}{}\n", usage, help, default_text.empty() ? "" : fmt::format(" [{}]", default_text));
}

std::string row(const Option& option) {
  if (!option.has_flag()) return row(option.key(), option.help, option.default_text);
  const bool is_often_negated = option.form == Form::toggle && option.default_text != "off";
  const bool repeats = option.form == Form::list || option.form == Form::pairs;
  return row(fmt::format("--{}{} {}{}", is_often_negated ? "[no-]" : "", option.name, option.placeholder,
                         repeats ? "..." : ""),
             option.help, option.default_text);
}

std::string section(std::string_view heading, std::initializer_list<Topic> topics) {
  std::string text = fmt::format("{}:\n", heading);
  for (const Option& option : options()) {
    const bool belongs = std::find(topics.begin(), topics.end(), option.topic) != topics.end();
    if (belongs && option.form != Form::positional) text += row(option);
  }
  return text + '\n';
}

std::string opening(const Program& program) {
  std::string text = program.has_own_routes
                         ? fmt::format("Usage:\n  {} [serve] [FLAGS]\n", program.name)
                         : fmt::format(
                               "A web server that keeps itself and its apps inside one memory budget.\n\n"
                               "Usage:\n  {} serve [FOLDER] [FLAGS] [-- COMMAND...]\n",
                               program.name);
  text += fmt::format(other_commands, program.name);
  if (!program.has_own_routes) text += fmt::format(examples, program.name);
  if (!program.flags.empty()) {
    text += fmt::format("Flags of {}:\n", program.name);
    for (const ProgramFlag& flag : program.flags) {
      text += row(fmt::format("--{}{}", flag.name, flag.takes_value ? " VALUE" : ""), flag.help, flag.default_text);
    }
    text += '\n';
  }
  return text;
}

std::string config_row() {
  return row("--config FILE", "Read settings, apps and routes from a TOML file");
}

std::string remote_flags() {
  return "Flags of room:\n" + row("--purge", "Reclaim first, so that garbage is not counted") +
         row("--last", "Show the report of the last restart") + row("--json", "Print JSON") +
         row("--watch", "Keep the report up to date") +
         "\nIf several daemons run, choose one for room, reload or restart with --listen, --config or --state-dir.\n";
}

}  // namespace

std::string short_help(const Program& program) {
  std::string text = opening(program) + "Common flags:\n" + config_row();
  for (const std::string_view name : common_flags) {
    const Option& option = option_named(name);
    const bool is_about_site =
        option.topic == Topic::files || option.topic == Topic::route || option.topic == Topic::app;
    if (!program.has_own_routes || !is_about_site) text += row(option);
  }
  return text + row("--help-all", "List every setting") + row("--version", "Print the version") + '\n' + remote_flags();
}

std::string full_help(const Program& program) {
  return opening(program) +
         "--min-free is also the variable HEADROOM_MIN_FREE and the TOML key min_free, and so on. Flags win over\n"
         "variables, and variables over the file. Defaults are in brackets; \"...\" marks a flag that may be "
         "repeated.\n\n" +
         config_row() + '\n' + section("The daemon", {Topic::daemon}) +
         section("HTTPS", {Topic::https, Topic::certificate}) +
         section("The site (or a [[route]] in the file)", {Topic::files, Topic::route}) +
         section("Only in a [[route]], with root for its folder", {Topic::routing}) +
         section("The command (or an [app.NAME] in the file, with command, and without \"app-\")", {Topic::app}) +
         section("Limits ([limits] in the file)", {Topic::limits}) + remote_flags();
}

}  // namespace headroom::config
