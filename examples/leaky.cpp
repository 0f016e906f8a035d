// An app that leaks on request, for watching Headroom deal with it:
//
//   example-leaky serve --memory 32M
//   curl 'localhost:8080/leak?bytes=4000000'

#include <algorithm>
#include <cstdlib>
#include <new>

#include <headroom/headroom.hpp>

using headroom::Request;
using headroom::Response;

/// Volatile, or the compiler would see that nobody reads the blocks, and not allocate them.
char* volatile last_leaked = nullptr;

void leak(Request& request, Response& response) {
  const auto bytes = request.query("bytes").value_or(std::size_t{65536});
  const bool uses_malloc = request.query("with").value_or("new") == "malloc";
  char* const block = uses_malloc ? static_cast<char*>(std::malloc(bytes)) : new char[bytes];
  if (block == nullptr) throw std::bad_alloc{};
  std::fill_n(block, bytes, 'x');
  last_leaked = block;
  response.text("leaked " + std::to_string(bytes) + " bytes\n");
}

int main(int argc, char** argv) {
  headroom::App app;
  app.get("/", [](Request&, Response& response) { response.text("ok"); });
  app.post("/echo",
           [](Request& request, Response& response) { response.send(request.content(), "application/octet-stream"); });
  app.get("/leak", leak);
  app.post("/leak", leak);
  return app.run(argc, argv);
}
