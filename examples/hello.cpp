#include <headroom/headroom.hpp>

int main(int argc, char** argv) {
  headroom::App app;
  app.get("/hello/{name}", [](headroom::Request& request, headroom::Response& response) {
    response.text("Hello, " + request.param("name").text() + "!\n");
  });
  return app.run(argc, argv);
}
