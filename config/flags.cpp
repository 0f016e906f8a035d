#include "config/flags.hpp"

#include <algorithm>
#include <array>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/core.h>

#include "config/help.hpp"
#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

using Words = std::vector<std::string>;

constexpr std::array<std::pair<std::string_view, Verb>, 5> verbs{{{"serve", Verb::serve},
                                                                  {"check", Verb::check},
                                                                  {"room", Verb::room},
                                                                  {"reload", Verb::reload},
                                                                  {"restart", Verb::restart}}};

bool contains(const Words& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::optional<std::string> text_asked_for(const Words& words, const Program& program) {
  const std::string first = words.empty() ? "" : words.front();
  if (contains(words, "--help-all")) return full_help(program);
  if (contains(words, "--help") || contains(words, "-h") || first == "help") return short_help(program);
  if (contains(words, "--version") || first == "version") {
    return program.name == "headroom" ? "headroom " HEADROOM_VERSION "\n"
                                      : program.name + ", on headroom " HEADROOM_VERSION "\n";
  }
  if (words.empty() && !program.has_own_routes) return short_help(program);
  return std::nullopt;
}

/// For the verbs of other process managers. Empty for any other word.
std::string advice_on_foreign_verb(std::string_view verb, const Program& program) {
  if (verb == "stop") return "stop the daemon with Ctrl-C, SIGTERM or systemctl";
  if (verb == "status") return fmt::format("try `{} room`", program.name);
  if (verb == "logs") return "the log goes to standard error, which under systemd is the journal";
  if (verb == "start")
    return fmt::format("try `{} serve{}`", program.name, program.has_own_routes ? "" : " -- node app.js");
  return {};
}

Verb take_verb(Words& words, const Program& program) {
  if (program.has_own_routes && (words.empty() || words.front().starts_with('-'))) return Verb::serve;
  Words names;
  for (const auto& [name, verb] : verbs) {
    if (words.front() == name) {
      words.erase(words.begin());
      return verb;
    }
    names.emplace_back(name);
  }
  std::string advice = advice_on_foreign_verb(words.front(), program);
  if (advice.empty()) {
    const std::string meant = likely_meant(words.front(), names);
    advice = meant.empty() ? fmt::format("try `{} serve {}`, or --help", program.name, words.front())
                           : fmt::format("did you mean {}?", meant);
  }
  throw Error{fmt::format("\"{}\" is not a command; {}", words.front(), advice)};
}

/// CLI11, told only of the flags that occur: declaring one compares it with all the others, and this runs at every
/// restart while clients wait.
class Parser {
 public:
  explicit Parser(Words words) : words_{std::move(words)} {
    app_.set_help_flag();
    app_.allow_extras();
  }

  void declare(std::string_view name, bool takes_value) {
    const std::string flag = fmt::format("--{}", name);
    const std::string negation = fmt::format("--no-{}", name);
    if (contains(declared_, flag)) throw Error{fmt::format("the program's flag {} is one of Headroom's own", flag)};
    declared_.push_back(flag);
    const auto names_it = [&](const std::string& word) { return word.starts_with(flag) || word.starts_with(negation); };
    if (std::none_of(words_.begin(), words_.end(), names_it)) return;
    (takes_value ? app_.add_option(flag) : app_.add_flag(flag + ",!" + negation))->take_all();
  }

  /// Returns the words that belong to no flag.
  Words parse() {
    Words reversed;
    for (auto word = words_.rbegin(); word != words_.rend(); ++word) {
      // CLI11 would take the word after "--flag=" for its value.
      const bool has_empty_value = word->starts_with("--") && word->find('=') == word->size() - 1;
      if (has_empty_value) reversed.emplace_back();
      reversed.push_back(word->substr(0, word->size() - (has_empty_value ? 1 : 0)));
    }
    try {
      app_.parse(reversed);
    } catch (const CLI::ArgumentMismatch&) {
      throw Error{fmt::format("{} needs a value", words_.back())};
    } catch (const CLI::Error& error) {
      throw Error{error.what()};
    }
    Words rest = app_.remaining();
    for (const std::string& word : rest) {
      if (word.starts_with('-')) refuse_unknown(word.substr(0, word.find('=')));
    }
    return rest;
  }

  [[nodiscard]] Words values(std::string_view name) const {
    const CLI::Option* flag = app_.get_option_no_throw(fmt::format("--{}", name));
    if (flag == nullptr) return {};
    for (const std::string& value : flag->results()) {
      if (contains(declared_, value)) throw Error{fmt::format("--{} needs a value before {}", name, value)};
    }
    return flag->results();
  }

  [[nodiscard]] bool is_on(std::string_view name) const {
    const Words given = values(name);
    return !given.empty() && Value{.items = {given.back()}}.boolean();
  }

 private:
  [[noreturn]] void refuse_unknown(const std::string& flag) const {
    const auto is_this_flag = [&](const Option& option) {
      return option.has_flag() && flag == fmt::format("--{}", option.name);
    };
    if (std::ranges::any_of(options(), is_this_flag)) {
      throw Error{
          fmt::format("{}: room, reload and restart take no settings; edit the --config file and reload, or stop the "
                      "daemon and start it with the flag",
                      flag)};
    }
    std::string meant = likely_meant(flag, declared_);
    if (flag == "--port" || flag == "--host" || flag == "--bind" || flag == "-p") meant = "--listen";
    if (flag == "-c") meant = "--config";
    throw Error{fmt::format(
        "unknown flag {}; {}", flag,
        meant.empty() ? "see --help-all. An app's own flags go after --" : fmt::format("did you mean {}?", meant))};
  }

  Words words_;
  Words declared_;
  CLI::App app_;
};

void store_program_flag(const ProgramFlag& flag, const Parser& parser) {
  const Words values = parser.values(flag.name);
  try {
    if (flag.takes_value) {
      for (const std::string& value : values) flag.store(value);
    } else if (parser.is_on(flag.name)) {
      flag.store("true");
    }
  } catch (const Error& error) {
    throw Error{fmt::format("--{}: {}", flag.name, error.what())};
  }
}

}  // namespace

Flags parse_flags(const Words& arguments, const Program& program, const std::string& working_folder) {
  const auto dashes = std::find(arguments.begin(), arguments.end(), "--");
  Words words{arguments.begin(), dashes};
  if (words.empty() && dashes != arguments.end()) words.emplace_back("serve");
  Flags flags;
  Command& command = flags.command;
  if (auto text = text_asked_for(words, program)) {
    command.text = std::move(*text);
    return flags;
  }
  command.verb = take_verb(words, program);
  const bool serves = command.verb == Verb::serve || command.verb == Verb::check;

  Parser parser{std::move(words)};
  parser.declare("config", true);
  for (const Option& option : options()) {
    const bool finds_daemon = option.name == "state-dir" || option.name == "listen";
    if (serves ? option.has_flag() : finds_daemon) parser.declare(option.name, option.form != Form::toggle);
  }
  if (serves) {
    for (const ProgramFlag& flag : program.flags) parser.declare(flag.name, flag.takes_value);
  } else if (command.verb == Verb::room) {
    for (const char* name : {"purge", "last", "json", "watch"}) parser.declare(name, false);
  }
  const Words rest = parser.parse();

  const auto assign = [&](const Option& option, Words items, std::string origin) {
    const bool is_list = option.form == Form::positional;
    flags.assignments.push_back({&option, {std::move(items), is_list, std::move(origin), working_folder}});
  };
  for (const Option& option : options()) {
    Words items = option.has_flag() ? parser.values(option.name) : Words{};
    if (items.empty()) continue;
    if (option.form == Form::single || option.form == Form::toggle) items.erase(items.begin(), items.end() - 1);
    assign(option, std::move(items), fmt::format("--{}", option.name));
  }
  if (const Words files = parser.values("config"); !files.empty()) {
    if (files.size() > 1 || files.front().empty()) throw Error{"--config takes one file"};
    flags.config_file = files.front();
  }

  if (const std::size_t most = serves || command.verb == Verb::restart ? 1 : 0; rest.size() > most) {
    throw Error{fmt::format("unexpected \"{}\"{}", rest[most],
                            serves ? "; give one folder, and put an app's command after --" : "")};
  }
  if (serves) {
    if (!rest.empty()) assign(option_named("root"), rest, "the folder");
    if (dashes != arguments.end())
      assign(option_named("command"), {dashes + 1, arguments.end()}, "the command after --");
    for (const ProgramFlag& flag : program.flags) store_program_flag(flag, parser);
  } else {
    if (dashes != arguments.end()) throw Error{"only serve and check take a command after --"};
    if (!rest.empty()) command.app = rest.front();
    command.room = {parser.is_on("purge"), parser.is_on("last"), parser.is_on("json"), parser.is_on("watch")};
  }
  return flags;
}

}  // namespace headroom::config
