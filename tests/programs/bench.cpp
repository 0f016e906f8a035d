// The routes that `./dev bench` compares with the floor. They keep the default of one handler at a time.

#include <headroom/headroom.hpp>
#include <headroom/json.hpp>

using headroom::Request;
using headroom::Response;

int main(int argc, char** argv) {
  headroom::App app;
  app.get("/plain", [](Request&, Response& response) { response.text("ok"); });
  app.get("/json", [](Request&, Response& response) {
    nlohmann::json reply;
    reply["message"] = "Hello, World!";
    response.json(reply);
  });
  return app.run(argc, argv);
}
