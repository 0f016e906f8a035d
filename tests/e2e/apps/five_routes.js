// Five routes that all make garbage. The one named by $LEAKY, if any, also keeps 64 KiB a request.
const rows = { home: 1, users: 10, upload: 20, search: 50, report: 200 };
const kept = [];

require("http").createServer((request, response) => {
  const route = request.url.split("/")[1];
  request.resume().on("end", () => {
    if (route === process.env.LEAKY) kept.push(Buffer.alloc(65536, 1));
    response.end(JSON.stringify(Array.from({ length: rows[route] ?? 0 }, (_, id) => ({ id, name: `row ${id}` }))));
  });
}).listen(process.env.PORT, "127.0.0.1");
