// Draws /stats?history. Names come from clients and apps, so they enter the page as text nodes, never as markup.

const refreshMs = 2000;
const restartsShown = 5;
const accountColours = {
  app: "#e2674a", connections: "#3b82d6", "file cache": "#3aa675", tls: "#8e6bd0", libraries: "#d25f9b",
  sockets: "#4fb6c9", finishers: "#c9a227", helpers: "#9a8a4a",
  code: "#6b7685", stacks: "#8791a0", allocator: "#a1aab7", reserve: "#bcc3cd",
};
const spareColours = ["#ec9a3c", "#a9602f", "#7fa83c", "#c2607a", "#d9c24a"];

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const faint = (text) => html("span", { class: "faint" }, text);
const code = (text) => html("code", {}, text);

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, Math.abs(bytes))) / 10));
  const value = bytes / 1024 ** power;
  return Number(value.toFixed(Math.abs(value) < 10 ? 1 : 0)) + "BKMG"[power];
}

function duration(seconds) {
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.round(seconds / length)} ${unit}`;
}

const count = (number) => Math.round(number).toLocaleString("en", { notation: number < 1e5 ? "standard" : "compact" });

/** Each row has `cells`, of which all but the first are figures, and perhaps a `note` below them. */
function table(headings, rows) {
  const line = (tag, cells) =>
    html("tr", {}, ...cells.map((cell, index) => html(tag, index ? { class: "figure" } : {}, cell)));
  const noteLine = (note) => html("tr", {}, html("td", { class: "faint", colspan: headings.length }, note));
  return html("table", {}, line("th", headings),
    ...rows.flatMap(({ cells, note }) => [line("td", cells), ...(note ? [noteLine(note)] : [])]));
}

function showTable(id, headings, rows) {
  byId(id).parentElement.hidden = rows.length === 0;
  byId(id).replaceChildren(table(headings, rows));
}

function drawBudget({ memory, apps }) {
  let spares = 0;
  const parts = memory.accounts
    .flatMap((account) => (account.kind === "children" && account.name === "apps" ? apps : [account]))
    .filter((part) => part.used_bytes > 0)
    .sort((left, right) => right.used_bytes - left.used_bytes || left.name.localeCompare(right.name));
  const colours = new Map([...parts].sort((left, right) => left.name.localeCompare(right.name)).map((part) => [
    part, part.kind && Object.hasOwn(accountColours, part.name)
      ? accountColours[part.name] : spareColours[spares++ % spareColours.length],
  ]));
  const share = (bytes) => `${(100 * bytes) / Math.max(memory.cap_bytes, memory.used_bytes)}%`;

  byId("budget-summary").textContent =
    `${size(memory.used_bytes)} of ${size(memory.cap_bytes)} used, ${size(memory.free_bytes)} free`;
  byId("bar").replaceChildren(
    ...parts.map((part) => styled(html("span", { title: `${part.name}: ${size(part.used_bytes)}` }),
      { width: share(part.used_bytes), background: colours.get(part) })),
    styled(html("div", { class: "threshold", title: "The watchdog acts here" }),
      { left: share(memory.cap_bytes - memory.min_free_bytes) }));
  byId("legend").replaceChildren(...parts.map((part) => html("li", {},
    styled(html("i", {}), { background: colours.get(part) }), `${part.name} `, faint(size(part.used_bytes)))));
}

function drawChart({ memory, history, uptime_seconds: now }) {
  const series = history[byId("span").elements.span.value];
  const points = series.uptime_seconds.map((time, index) => [time, series.bytes[index]]);
  points.push([now, memory.used_bytes]);
  const { width, height } = byId("chart").getBoundingClientRect();
  const [left, right, top, bottom] = [44, width - 4, 10, height - 20];
  const start = Math.min(points[0][0], now - 10);
  const ceiling = Math.max(memory.cap_bytes, ...series.bytes);
  const x = (time) => left + ((right - left) * (time - start)) / (now - start);
  const y = (bytes) => bottom - ((bottom - top) * bytes) / ceiling;
  const level = (bytes, kind) => svg("line", { class: kind, x1: left, x2: right, y1: y(bytes), y2: y(bytes) });
  const label = (text, atX, atY, anchor) => svg("text", { x: atX, y: atY, "text-anchor": anchor }, text);
  const path = points.map(([time, bytes]) => `${x(time)},${y(bytes)}`).join(" ");
  const threshold = memory.cap_bytes - memory.min_free_bytes;

  byId("chart").replaceChildren(
    ...[0, memory.cap_bytes / 2, memory.cap_bytes].flatMap((bytes) =>
      [level(bytes, "grid"), label(size(bytes), left - 6, y(bytes) + 4, "end")]),
    svg("polygon", { class: "area", points: `${x(points[0][0])},${bottom} ${path} ${right},${bottom}` }),
    svg("polyline", { class: "used", points: path }),
    level(threshold, "threshold"),
    label(`threshold ${size(threshold)}`, left + 4, y(threshold) - 4, "start"),
    ...history.restarts.filter((restart) => restart.uptime_seconds >= start).map((restart) =>
      svg("path", { class: "restart", d: `M${x(restart.uptime_seconds)},${bottom} V${top} l-4,-8 h8 l-4,8` },
        svg("title", {}, `${restart.app ?? "The server"} restarted: ${restart.reason}`))),
    label(`${duration(now - start)} ago`, left, height - 4, "start"),
    label("now", right, height - 4, "end"));
}

function drawSuspects({ suspects }) {
  const rows = suspects.map((suspect) => {
    const home = suspect.app ?? suspect.library;
    const notes = [
      home ? `${suspect.kind} in ${home}` : suspect.kind,
      suspect.bytes_per_request && `${size(suspect.bytes_per_request)} a request`,
      suspect.is_estimate && "estimate",
    ];
    return { cells: [code(suspect.name), size(suspect.bytes)], note: notes.filter(Boolean).join(" · ") };
  });
  byId("suspects").replaceChildren(rows.length ? table(["Name", "Holds"], rows) : faint("None at present."));
}

function percentile({ bounds_us: bounds, counts }, share) {
  const total = counts.reduce((sum, each) => sum + each, 0);
  let seen = 0;
  const bucket = counts.findIndex((each) => (seen += each) >= total * share);
  if (total === 0) return "–";
  return bucket < bounds.length ? `≤ ${bounds[bucket] / 1000} ms` : `> ${bounds.at(-1) / 1e6} s`;
}

function drawTraffic({ requests, connections }, rate) {
  byId("traffic").replaceChildren(...Object.entries({
    "Requests": count(requests.total),
    "A second": rate === undefined ? "–" : count(rate),
    "99% within": percentile(requests.latency, 0.99),
    "Connections": count(connections.open),
    "5xx": count(requests.responses["5xx"]),
    "Shed": count(requests.shed),
  }).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

function drawApps({ apps, growth }) {
  showTable("apps", ["Name", "At start", "Now", "An hour", "Restarts"], apps.map((app) => {
    const sum = (key) => size(app.processes.reduce((total, process) => total + process[key], 0));
    const rate = growth.find((each) => each.app === app.name)?.bytes_per_hour;
    const parts = `code ${sum("code_bytes")} · heap ${sum("heap_bytes")} · swap ${sum("swap_bytes")}`;
    return {
      cells: [app.name, size(app.start_bytes), size(app.used_bytes), rate ? `+${size(rate)}` : "–", app.restarts],
      note: app.processes.length ? `${app.state} · ${parts}` : app.state,
    };
  }));
}

function drawSites({ allocation_sites: sites }) {
  showTable("sites", ["Function", "Owner", "Live"],
    sites.map((site) => ({ cells: [code(site.function), site.owner, size(site.live_bytes)] })));
}

function drawRestarts({ history, uptime_seconds: now }) {
  const rows = history.restarts.slice(-restartsShown).reverse().map((restart) => ({
    cells: [restart.app ?? "The server", duration(now - restart.uptime_seconds), `${count(restart.pause_ms)} ms`,
      count(restart.lost_requests)],
    note: restart.reason,
  }));
  showTable("restarts", ["Name", "Ago", "Wait", "Lost"], rows);
}

const showProblems = (problems) => byId("problems").replaceChildren(...problems.map((text) => html("p", {}, text)));

function draw({ stats, rate }) {
  byId("identity").textContent =
    `${stats.version} · pid ${stats.pid} · generation ${stats.generation} · up ${duration(stats.uptime_seconds)}`;
  byId("conclusion").textContent = stats.conclusion;
  byId("conclusion").classList.toggle("growing", stats.growth.some((growth) => growth.has_grown));
  showProblems([
    ...(stats.restarts.failure ? [`The last attempt to restart failed: ${stats.restarts.failure}`] : []),
    ...stats.certificates.filter((each) => each.error).map((each) => `Certificate for ${each.names[0]}: ${each.error}`),
  ]);
  for (const part of [drawBudget, drawChart, drawSuspects, drawTraffic, drawApps, drawSites, drawRestarts]) {
    part(stats, rate);
  }
}

let latest;

async function refresh() {
  try {
    // fetch() refuses a relative URL on a page whose own has a password in it.
    const response = await fetch(new URL("stats?history", location.origin + location.pathname));
    if (!response.ok) throw new Error(`status ${response.status}`);
    const stats = await response.json();
    const time = performance.now();
    const requests = latest && Math.max(0, stats.requests.total - latest.stats.requests.total);
    const rate = latest && (1000 * requests) / (time - latest.time);
    latest = { stats, time, rate };
    draw(latest);
  } catch (error) {
    showProblems([`The server does not answer (${error.message}). What follows may be out of date.`]);
  }
  // A hidden tab gets no animation frames, and so leaves the server in peace.
  setTimeout(() => requestAnimationFrame(refresh), refreshMs);
}

const redrawChart = () => latest && drawChart(latest.stats);
addEventListener("resize", redrawChart);
byId("span").addEventListener("change", redrawChart);
refresh();
