#include "page.hpp"

#include <headroom/response.hpp>

using headroom::escape_html;

namespace {

constexpr const char* page_top = R"(<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Notes</title>
<link rel="icon" href="data:,">
<style>
  :root { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }
  body { max-width: 36rem; margin: 2rem auto; padding: 0 1rem }
  form, li { display: flex; flex-wrap: wrap; gap: .5rem 1rem; align-items: baseline; justify-content: space-between }
  textarea { flex: 100%; font: inherit; padding: .5rem }
  ul { padding: 0 }
  li { border-top: 1px solid #8884; padding: .75rem 0 }
  li p { flex: 1; margin: 0; white-space: pre-wrap; overflow-wrap: anywhere }
</style>
<h1>Notes</h1>
<form method="post" action="/notes" enctype="multipart/form-data">
  <textarea name="text" rows="3" maxlength="2000" required aria-label="New note" placeholder="New note"></textarea>
  <input type="file" name="attachment" aria-label="Attachment">
  <button id="add">Add</button>
</form>
<ul id="notes">)";

constexpr const char* page_bottom = R"(</ul>
<script>
  let latest = 0;
  async function refresh() {
    const mine = ++latest;
    const reply = await fetch("/notes");
    const list = await reply.text();
    if (reply.ok && mine === latest) document.getElementById("notes").innerHTML = list;
  }
  // A restart ends the stream and the browser opens it again, so refreshing then covers what happened in between.
  const changes = new EventSource("/changes");
  changes.onopen = changes.onmessage = refresh;
</script>
)";

}  // namespace

std::string render_list(const std::vector<Note>& notes) {
  std::string html;
  for (const Note& note : notes) {
    const std::string url = "/notes/" + std::to_string(note.id);
    html += "<li><p>" + escape_html(note.text) + "</p>";
    if (!note.attachment.empty()) html += "<a href='" + url + "/attachment'>" + escape_html(note.attachment) + "</a>";
    html += "<form method='post' action='" + url + "/delete'><button>Delete</button></form></li>\n";
  }
  return html;
}

std::string render_page(const std::vector<Note>& notes) {
  return page_top + render_list(notes) + page_bottom;
}
