#include "config/command_line.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include <gtest/gtest.h>

#include "config/machine.hpp"
#include "config/options.hpp"
#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::string>;

class CommandLine : public testing::Test {
 protected:
  CommandLine() {
    set("XDG_STATE_HOME", "/state");
    unsetenv("STATE_DIRECTORY");
  }
  ~CommandLine() override {
    for (const std::string& name : variables_) unsetenv(name.c_str());
  }

  void set(const std::string& name, const std::string& value) {
    setenv(name.c_str(), value.c_str(), 1);
    variables_.push_back(name);
  }

  Command parse(const Words& words) { return parse_command(words, program, inputs); }
  Command parse(std::string_view line) { return parse(split(line, " ")); }
  Settings serve(const std::string& line) { return parse("serve " + line).settings; }

  Settings serve_file(const std::string& toml, const std::string& flags = "") {
    inputs.files["/etc/h/h.toml"] = toml;
    return serve("--config /etc/h/h.toml " + flags);
  }

  template <class Action>
  static void expect_error(Action action, std::string_view part) {
    try {
      action();
      ADD_FAILURE() << "accepted, instead of: " << part;
    } catch (const Error& error) {
      EXPECT_NE(std::string_view{error.what()}.find(part), std::string_view::npos)
          << error.what() << "\nlacks: " << part;
    }
  }

  Program program;
  Inputs inputs{.working_folder = "/srv", .automatic_memory_bytes = 100 * mebibyte};

 private:
  Words variables_;
};

TEST_F(CommandLine, AFolderAloneGetsTheDefaults) {
  const Settings settings = serve("./site");
  EXPECT_EQ(settings.routes, (std::vector<Route>{{.files = Files{.root = "/srv/site"}}}));
  EXPECT_EQ(settings.listen, (std::vector<Address>{{"127.0.0.1", 8080}}));
  EXPECT_EQ(settings.admin, (Address{"127.0.0.1", 9180}));
  EXPECT_TRUE(settings.admin_is_default && settings.memory_is_automatic);
  EXPECT_EQ(settings.min_free_bytes, 15 * mebibyte);
  EXPECT_EQ(settings.state_dir, "/state/headroom/on-127.0.0.1-8080");
}

TEST_F(CommandLine, TheHelpStatesTheRealDefaults) {
  const Settings plain = serve("site --admin 127.0.0.1:9180 -- app");
  for (const Option& option : options()) {
    if (!option.has_flag() || option.default_text.empty()) continue;
    const std::string flag = "--" + std::string{option.name} + "=" + std::string{option.default_text};
    EXPECT_EQ(serve("site --admin 127.0.0.1:9180 " + flag + " -- app"), plain) << flag;
  }
}

TEST_F(CommandLine, EverySettingMeansTheSameAsFlagVariableAndKey) {
  const std::map<std::string_view, std::string> samples{{"SIZE", "1M"},
                                                        {"SIZE|N%", "20%"},
                                                        {"TIME", "7s"},
                                                        {"N", "7"},
                                                        {"ADDR", ":81"},
                                                        {"NAME", "example"},
                                                        {"CIDR", "10.0.0.0/8"},
                                                        {"DIR", "/a"},
                                                        {"FILE", "/etc/h/e"},
                                                        {"URL", "http://up"},
                                                        {"ADDRESS", "a@b.example"},
                                                        {"PATH", "/x"},
                                                        {"TEXT", "private"},
                                                        {"memory", "64M"},
                                                        {"log-level", "error"},
                                                        {"access-log-format", "json"},
                                                        {"", "true"},
                                                        {"heap-profile", "false"}};
  inputs.files["/etc/h/e"] = "A=1";
  for (const Option& option : options()) {
    if (!option.has_variable() || option.topic == Topic::certificate) continue;
    const std::string value = samples.at(samples.contains(option.name) ? option.name : option.placeholder);
    const std::string rest = option.name == "proxy" ? " site" : " site --cert c --key k -- app";
    const Settings by_flag = serve_file("", "--" + std::string{option.name} + "=" + value + rest);
    EXPECT_NE(by_flag, serve_file("", rest)) << option.name;
    EXPECT_EQ(by_flag, serve_file(option.key() + " = '" + value + "'", rest)) << option.name;
    set(option.variable(), value);
    EXPECT_EQ(by_flag, serve_file("", rest)) << option.name;
    unsetenv(option.variable().c_str());
  }
}

TEST_F(CommandLine, FlagsWinOverVariablesWhichWinOverTheFile) {
  const std::string toml = "root = 'www'\nmemory = '20M'\nlisten = [':1', ':2']\npin = true";
  EXPECT_EQ(serve_file(toml).memory_bytes, 20 * mebibyte);
  set("HEADROOM_MEMORY", "30M");
  set("HEADROOM_LISTEN", ":3, :4");
  EXPECT_EQ(serve_file(toml).memory_bytes, 30 * mebibyte);
  EXPECT_EQ(serve_file(toml).listen, (std::vector<Address>{{"", 3}, {"", 4}}));
  const Settings settings = serve_file(toml, "--memory 35M --memory 40M --listen [::1]:5 --no-pin");
  EXPECT_EQ(settings.memory_bytes, 40 * mebibyte);
  EXPECT_EQ(settings.listen, (std::vector<Address>{{"::1", 5}}));
  EXPECT_FALSE(settings.pin);
}

TEST_F(CommandLine, StrayVariablesAreHarmless) {
  set("HEADROOM_PORT", "tcp://10.0.0.1:80");
  set("HEADROOM_APP_PORT", "tcp://10.0.0.2:80");
  set("HEADROOM_SERVICE_HOST", "10.0.0.1");
  set("HEADROOM_ROOT", "/opt/headroom");
  set("HEADROOM_MEMROY", "32M");
  const Command command = parse("serve --proxy :3000");
  EXPECT_FALSE(command.settings.routes.at(0).files);
  EXPECT_EQ(command.warnings, Words{"HEADROOM_MEMROY is not a setting, and is ignored; did you mean HEADROOM_MEMORY?"});
}

TEST_F(CommandLine, AFolderAndACommandShareOneRoute) {
  inputs.files = {{"/srv/a.env", "A=a\nB=a\nC=a"}, {"/srv/b.env", "B=b\nC=b"}};
  const Settings settings =
      parse({"serve", "--spa", "public", "--env", "C=x=y", "--env-file", "a.env", "--env-file=b.env", "--header",
             "X-A: b: c", "--cache-control=", "--", "node", "--help", "src/blog.js", "--"})
          .settings;
  const Files files{.root = "/srv/public", .fallback = "index.html", .cache_control = ""};
  EXPECT_EQ(settings.routes, (std::vector<Route>{{.files = files, .app = "blog", .headers = {{"X-A", "b: c"}}}}));
  EXPECT_EQ(settings.apps, (std::vector<App>{{.name = "blog",
                                              .command = {"node", "--help", "src/blog.js", "--"},
                                              .folder = "/srv",
                                              .environment = {{"A", "a"}, {"B", "b"}, {"C", "x=y"}}}}));
  EXPECT_EQ(settings.private_paths, (Words{settings.state_dir, "/srv/a.env", "/srv/b.env"}));
  EXPECT_EQ(serve("-- /usr/bin/gunicorn -c conf.py app:app").apps.at(0).name, "gunicorn");
}

TEST_F(CommandLine, CertificatesImplyListeners) {
  const Settings automatic = serve("site --domain Example.ORG.");
  EXPECT_EQ(automatic.tls.domains, Words{"example.org"});
  EXPECT_EQ(automatic.listen, (std::vector<Address>{{"", 80}}));
  EXPECT_EQ(automatic.tls.listen, (std::vector<Address>{{"", 443}}));
  EXPECT_EQ(serve("site --cert c --key k").tls.listen, (std::vector<Address>{{"127.0.0.1", 8443}}));
  EXPECT_EQ(serve("site --cert c --key k --listen :80").tls.listen, (std::vector<Address>{{"", 443}}));
  EXPECT_TRUE(serve("site --cert c --key k --listen off").listen.empty());
}

TEST_F(CommandLine, TheFileDeclaresAppsAndRoutes) {
  const Settings settings = serve_file(R"(
[limits]
max-body = "1G"
[[certificate]]
cert = "chain.pem"
key = "../key.pem"
[app.blog]
command = "node app.js"
stop_timeout = "1s"
env = { PORT_COUNT = 2, DEBUG = false }
[[route]]
host = ["Example.org", "*.example.org"]
path = "/blog/"
app = "blog"
header = { Link = "<a=b>; rel=c" }
[[route]]
redirect = "https://example.org/blog"
redirect_status = 301
)");
  EXPECT_EQ(settings.limits.body_bytes, 1024 * mebibyte);
  EXPECT_EQ(settings.tls.certificates, (std::vector<Certificate>{{"/etc/h/chain.pem", "/etc/key.pem"}}));
  EXPECT_EQ(settings.apps, (std::vector<App>{{.name = "blog",
                                              .command = {"/bin/sh", "-c", "node app.js"},
                                              .folder = "/etc/h",
                                              .environment = {{"DEBUG", "false"}, {"PORT_COUNT", "2"}},
                                              .stop_timeout = 1s}}));
  EXPECT_EQ(settings.routes, (std::vector<Route>{{.hosts = {"example.org", "*.example.org"},
                                                  .path = "/blog",
                                                  .app = "blog",
                                                  .headers = {{"Link", "<a=b>; rel=c"}}},
                                                 {.redirect = "https://example.org/blog", .redirect_status = 301}}));
  EXPECT_EQ(serve_file("[[app]]\ncommand = ['./shop']").routes, (std::vector<Route>{{.app = "shop"}}));
}

TEST_F(CommandLine, AMistakenFlagIsNamedWithItsFix) {
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {"serv site", "did you mean serve?"},
           {"./site", "try `headroom serve ./site`"},
           {"serve", "nothing to serve"},
           {"serve site --memory 128", "--memory: \"128\" has no unit; write 128M"},
           {"serve site --memory 15M", "--memory: 15M is too little; Headroom needs at least --memory 16M"},
           {"serve site --memory 16M --domain a.example", "--memory 24M with TLS"},
           {"serve site --memory 0", "--memory: 0 is too little"},
           {"serve site --memroy=32M", "unknown flag --memroy; did you mean --memory?"},
           {"serve site --port 80", "did you mean --listen?"},
           {"serve site --memory", "--memory needs a value"},
           {"serve site --access-log --spa", "--access-log needs a value before --spa"},
           {"serve site --min-free 100M", "--min-free: must be less than the cap"},
           {"serve node app.js", "put an app's command after --"},
           {"serve site --", "names no program"},
           {"serve site --env A=1", "--env: applies to the command"},
           {"serve --spa -- app", "--spa: applies to a folder"},
           {"serve --proxy :1 -- app", "--proxy: requests go to an app or to a proxy"},
           {"serve --proxy https://up", "plain HTTP"},
           {"serve --proxy http://up/api", "takes no path"},
           {"serve site --cert c", "--cert: each cert needs one key"},
           {"serve site --tls-listen :443", "needs --cert and --key, or --domain"},
           {"serve site --domain *.a.example", "wildcard"},
           {"serve site --domain ../a", "is not a host name"},
           {"serve site --listen :1 --admin :1", "--admin: two listeners are on :1"},
           {"serve site --header Content-Length:1", "Headroom sets it"},
           {"serve site --header A:b\r\nC:d", "control character"},
           {"serve site --fallback ../x", "inside the served folder"},
           {"serve site --trusted-proxy 10.0.0.0/33", "is not an address"},
           {"serve --overlap --app-port 1 -- app", "cannot share a fixed port"},
           {"reload blog", "unexpected \"blog\""},
           {"room --memory 32M", "take no settings"},
           {"stop", "Ctrl-C, SIGTERM or systemctl"},
           {"start app.js", "serve -- node app.js"},
       }) {
    expect_error([&, line = line] { parse(line); }, message);
  }
}

std::string repeated(std::string_view part, int times) {
  std::string whole;
  while (times-- > 0) whole += part;
  return whole;
}

TEST_F(CommandLine, AMistakenKeyIsNamedWithItsLineAndFix) {
  for (const auto& [toml, message] : std::vector<std::pair<std::string, std::string>>{
           {"\nmemroy = '1G'", "/etc/h/h.toml:2: memroy: unknown key; did you mean memory?"},
           {"[[routes]]\nroot = 'a'", ":1: routes: unknown key; did you mean route?"},
           {"\nmemory = 64M", "h.toml:2: "},
           {"memory = 64M", "straight quotes"},
           {"memory = 64", ":1: memory: \"64\" has no unit"},
           {"memory = ['1G', '2G']", "takes one value"},
           {"[limits]\nmemory = '1G'", ":2: memory: does not belong here; move it to the top"},
           {"max_body = '1M'\n[limits]\nmax_body = '2M'", "is also set at"},
           {"[[route]]\npath = '/a'", ":1: [[route]]: needs one of root"},
           {"[[route]]\nroot = 'a'\npath = '/a/*'", ":3: path: "},
           {"[[route]]\nroot = 'a'\nhost = ''", ":3: host: "},
           {"[[route]]\nroot = 'a'\n[[route]]\nroot = 'b'", ":3: [[route]]: another route already matches /"},
           {"[[route]]\nredirect = 'example.org'", "is not a URL"},
           {"[[route]]\nredirect = \"/a\\r\\nB: c\"", "percent-encode"},
           {"[[route]]\nredirect = '/a'\nroot = 'b'", "needs a route of its own"},
           {"[[route]]\nadmin_token = ''", "at least 16"},
           {"[app.blog]\ncommand = 'a'\n[[route]]\napp = 'blgo2'", ":4: app: no app is named \"blgo2\""},
           {"[app.a]\ncommand = 'a'\n[[route]]\nroot = 'b'", "no request can reach it"},
           {"[app.a]\nfolder = 'a'", "needs a command"},
           {"[app.'a/b']\ncommand = 'a'", "cannot name an app"},
           {"[[app]]\ncommand = 'a'\n[[app]]\ncommand = 'a'", "two apps are named \"a\""},
           {"[[app]]\ncommand = 'a'\nenv = { V = 1.10 }", ":3: V: expected text in quotes"},
           {"[app.a]\napp_port = 1", "in an app's table, write port"},
           {"[app.a]\nroot = 'a'", "move it to [[route]]"},
           {"[[route]]\nenv_file = 'a'", "move it to [app.NAME]"},
           {"port = 3000", "write listen"},
           {"access_log = 'stdout'", "for standard output"},
           {"root = 'a'\ncache_control = 3600", "max-age=3600"},
           {"root = 'a'\nnot_found = true", "name a file"},
           {"[[route]]\nroot = 'a'\npath = '/caf%C3%A9'", "decoded"},
           {"# caf\xe9\n", "as UTF-8"},
           {repeated("a.", 100'000) + "a = 1", "h.toml:1: has over 4096 dots"},
           {"memory = '16M'\n" + repeated("[[route]]\n", 3000), "3000 routes need at least --memory 20M"},
           {"[app.a]\ncwd = 'a'", "did you mean folder?"},
           {"[app.a]\nfolder = 'a'", "[app.a]: needs a command"},
           {"[[app]]\ncommand = 'a'\nmemory = '1G'", ":3: memory: must be less than the cap"},
           {"[[app]]\ncommand = 'a'\nenv_file = 'absent'", ":3: env_file: cannot read /etc/h/absent"},
       }) {
    expect_error([&, toml = toml] { serve_file(toml); }, message);
  }
}

TEST_F(CommandLine, AnyWordsGiveSoundSettingsOrAnError) {
  Words vocabulary{"site", "--",  "",    "-",  "0",     "7",           "32M", "1s",
                   ":80",  "off", "A=b", "/a", "[a,b]", "--no-gzip=x", "++"};
  const std::size_t values = vocabulary.size();
  for (const Option& option : options()) vocabulary.push_back("--" + std::string{option.name});
  std::mt19937 random{5};
  int accepted = 0;
  for (int round = 0; round < 1000; ++round) {
    Words words{"serve", "site"};
    for (auto left = random() % 5; left > 0; --left)
      words.push_back(vocabulary[random() % (left % 2 == 0 ? vocabulary.size() : values)]);
    try {
      const Settings settings = parse(words).settings;
      ++accepted;
      ASSERT_LT(settings.min_free_bytes, settings.memory_bytes);
      ASSERT_FALSE(settings.listen.empty());
      ASSERT_TRUE(settings.state_dir.starts_with('/'));
    } catch (const Error& error) {
      ASSERT_STRNE(error.what(), "");
    }
  }
  EXPECT_GT(accepted, 100);
}

TEST_F(CommandLine, TheStateFolderFollowsTheListenerButNotAReload) {
  const std::string first = serve("site --listen :81").state_dir;
  EXPECT_EQ(first, "/state/headroom/on-81");
  EXPECT_EQ(serve("site --listen :82").state_dir, first);
  EXPECT_EQ(parse("reload --listen :81").state_dirs.front(), first);
  EXPECT_EQ(parse("room --state-dir here").state_dirs, Words{"/srv/here"});
  inputs.default_state_dir.clear();
  EXPECT_EQ(serve("site --listen :81 --user www").state_dir, "/var/lib/headroom/on-81");
  inputs.default_state_dir.clear();
  set("STATE_DIRECTORY", "/var/lib/a:/var/lib/b");
  EXPECT_EQ(serve("site").state_dir, "/var/lib/a");
}

TEST_F(CommandLine, RemoteCommandsTakeTheirOwnWords) {
  EXPECT_EQ(parse("restart blog").app, "blog");
  const Command command = parse("room --purge --json");
  EXPECT_EQ(command.verb, Verb::room);
  EXPECT_TRUE(command.room.purge && command.room.json && !command.room.last && !command.room.watch);
}

TEST_F(CommandLine, AProgramServesWithoutAVerbAndHasItsOwnFlags) {
  std::string database;
  program = {"notes",
             true,
             {{"database", "Where notes are kept", "notes.db", true, [&](const auto& text) { database = text; }}}};
  EXPECT_EQ(parse("").verb, Verb::serve);
  EXPECT_EQ(parse("--database a.db --memory 24M").settings.memory_bytes, 24 * mebibyte);
  EXPECT_EQ(database, "a.db");
  EXPECT_NE(parse("--help").text.find("Where notes are kept [notes.db]"), std::string::npos);
  program.flags.front().name = "memory";
  expect_error([&] { parse(""); }, "one of Headroom's own");
}

TEST(AutomaticMemory, IsTheLesserOfRamAndEveryCgroupAbove) {
  std::string root = testing::TempDir() + "machine-XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path{root + path}.parent_path());
    std::ofstream{root + path} << text << '\n';
  };
  write("/proc/meminfo", "MemTotal: 999999 kB\nMemAvailable:    409600 kB");
  EXPECT_EQ(automatic_memory_bytes(root), 300 * mebibyte);

  write("/proc/self/cgroup", "0::/pod/daemon");
  write("/sys/fs/cgroup/pod/daemon/memory.max", "max");
  write("/sys/fs/cgroup/pod/memory.max", std::to_string(200 * mebibyte));
  EXPECT_EQ(automatic_memory_bytes(root), 180 * mebibyte);

  write("/proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/unseen");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", std::to_string(100 * mebibyte));
  EXPECT_EQ(automatic_memory_bytes(root), 90 * mebibyte);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace headroom::config
