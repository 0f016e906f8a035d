// Keeps `kb` kibibytes for ever at each request to /grow: outside the JavaScript heap, or with `heap` inside it.
const http = require("node:http");

const hoard = [];

http.createServer(async (request, response) => {
  const query = new URL(request.url, "http://localhost").searchParams;
  const parts = [];
  for await (const part of request) parts.push(part);

  const bytes = 1024 * Number(query.get("kb"));
  if (bytes > 0) hoard.push(query.has("heap") ? new Array(bytes / 8).fill(0.5) : Buffer.allocUnsafeSlow(bytes).fill(7));
  response.end(`${process.env.GREETING ?? "got"} ${Buffer.concat(parts)}`);
}).listen(Number(process.env.PORT), "127.0.0.1");
