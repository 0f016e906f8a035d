// An app whose effects can be checked from outside, for the tests of restarts.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <system_error>

#include <boost/crc.hpp>
#include <headroom/headroom.hpp>

using headroom::Request;
using headroom::Response;

namespace {

void* volatile kept = nullptr;
int* volatile nowhere = nullptr;

void leak(Request& request, Response& response) {
  const auto bytes = request.query("bytes").value_or(std::size_t{65536});
  kept = request.query("with").value_or("") == "malloc" ? std::malloc(bytes) : new (std::nothrow) char[bytes];
  if (kept == nullptr) throw std::bad_alloc{};
  std::memset(kept, 1, bytes);
  response.text("leaked");
}

/// "CRC SIZE" in decimal, where CRC is Python's zlib.crc32().
void checksum(Request& request, Response& response) {
  boost::crc_32_type crc;
  request.content().for_each_piece([&](std::string_view piece) { crc.process_bytes(piece.data(), piece.size()); });
  response.text(std::to_string(crc.checksum()) + " " + std::to_string(request.content().size()));
}

/// Touches this many bytes, and frees them all before it returns.
void burst(Request& request, Response& response) {
  constexpr std::size_t block_bytes = 14'336;
  const std::vector blocks(request.query("bytes").as<std::size_t>() / block_bytes * 97 / 100,
                           std::vector<char>(block_bytes, 1));
  response.text(std::to_string(blocks.size()));
}

/// Takes memory behind the heap's back.
void map_memory(Request& request, Response& response) {
  const auto bytes = request.query("bytes").as<std::size_t>();
  kept = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  response.text("mapped");
}

/// Byte N is N % 251.
void big(Request& request, Response& response) {
  std::string bytes(request.query("bytes").as<std::size_t>(), '\0');
  for (std::size_t index = 0; index < bytes.size(); ++index) bytes[index] = static_cast<char>(index % 251);
  response.send(std::move(bytes), "application/octet-stream");
}

}  // namespace

int main(int argc, char** argv) {
  headroom::App app;
  std::string path = "/dev/null";
  int ledger = -1;
  app.flag("ledger", path, "The file that POST /number appends to");
  app.on_start([&] {
    ledger = ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (ledger < 0) throw std::system_error{errno, std::generic_category(), path};
  });

  const auto record = [&](Request& request, Response& response) {
    std::string number{request.body()};
    const std::string line = number + "\n";
    response.text(std::move(number));  // First, so that nothing can fail after the write.
    if (::write(ledger, line.data(), line.size()) < 0) throw std::system_error{errno, std::generic_category(), path};
  };
  app.post("/number", record);
  app.post("/blocking/number", record).blocking();
  app.get("/", [](Request&, Response& response) { response.text("ok"); });
  app.get("/whoami", [](Request& request, Response& response) {
    response.text(request.client_address() + (request.is_secure() ? " tls" : " plain"));
  });
  app.get("/leak", leak);
  app.post("/leak", leak);
  app.get("/blocking/leak", leak).blocking();
  app.post("/checksum", checksum);
  app.get("/big", big);
  app.get("/burst", burst);
  app.get("/map", map_memory);
  app.get("/crash", [](Request&, Response&) { *nowhere = 1; });
  return app.run(argc, argv);
}
