// A shared notebook in SQLite, with an HTML form, a JSON API, attachments and live updates. It has no logins.
//
//   example-notes serve --memory 24M --data ./notes-data

#include <headroom/headroom.hpp>
#include <headroom/json.hpp>

#include "page.hpp"
#include "store.hpp"

using headroom::HttpError;
using headroom::Request;
using headroom::Response;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Note, id, text, attachment)

namespace {

constexpr int page_size = 50;
constexpr std::size_t text_max_bytes = 8000;

// No two handlers run at once, so these need no lock.
std::optional<Store> store;
headroom::Topic changes;

/// `field` is a form's or JSON's.
std::string note_text(const auto& field) {
  std::string text = field.text();
  if (text.empty() || text.size() > text_max_bytes) field.reject("must have 1 to 8000 bytes");
  return text;
}

Note requested_note(const Request& request) {
  std::optional<Note> note = store->find(request.param("id").as<std::int64_t>());
  if (!note) throw HttpError{404, "There is no such note."};
  return std::move(*note);
}

Note add_note(std::string text, const headroom::Upload* attachment = nullptr) {
  Note note = store->add(std::move(text), attachment);
  changes.publish({.data = std::to_string(note.id)});
  return note;
}

void remove_note(const Request& request) {
  const std::int64_t id = requested_note(request).id;
  store->remove(id);
  changes.publish({.data = std::to_string(id)});
}

/// Any site's page can post a form here, unless it is refused.
void refuse_other_sites(Request& request, Response& response, headroom::Next& next) {
  if (request.method() == "POST" && request.header("Sec-Fetch-Site").value_or("same-origin") != "same-origin") {
    throw HttpError{403, "Forms from other sites are refused."};
  }
  response.header("X-Content-Type-Options", "nosniff");
  next();
}

void show_page(Request& /*request*/, Response& response) {
  response.html(render_page(store->newest(page_size)));
}

void show_list(Request& /*request*/, Response& response) {
  response.html(render_list(store->newest(page_size)));
}

void add_from_form(Request& request, Response& response) {
  const std::vector<headroom::Upload> files = request.uploads("attachment");
  add_note(note_text(request.form("text")), files.empty() ? nullptr : &files.front());
  response.redirect("/");
}

void remove_from_form(Request& request, Response& response) {
  remove_note(request);
  response.redirect("/");
}

/// Always as a download, so that an uploaded page cannot run as part of this site.
void download(Request& request, Response& response) {
  const Note note = requested_note(request);
  if (note.attachment.empty()) throw HttpError{404, "This note has no attachment."};
  response.header("Content-Disposition", "attachment; filename*=UTF-8''" + headroom::escape_url(note.attachment));
  response.file(store->attachment_path(note.id), "application/octet-stream");
}

void api_list(Request& request, Response& response) {
  response.json(store->newest(page_size, request.query("before").value_or(INT64_MAX)));
}

void api_add(Request& request, Response& response) {
  const Note note = add_note(note_text(request.json()["text"]));
  response.status(201).header("Location", "/api/notes/" + std::to_string(note.id)).json(note);
}

void api_show(Request& request, Response& response) {
  response.json(requested_note(request));
}

void api_remove(Request& request, Response& response) {
  remove_note(request);
  response.status(204);
}

}  // namespace

int main(int argc, char** argv) {
  headroom::App app;
  std::string folder = "notes-data";
  app.flag("data", folder, "The folder for the database and the attachments");
  app.on_start([&] { store.emplace(folder); });
  app.on_pressure([] { store->drop_caches(); });
  app.use(refuse_other_sites);

  app.get("/", show_page).blocking();
  app.get("/notes", show_list).blocking();
  app.post("/notes", add_from_form).blocking();
  app.post("/notes/{id}/delete", remove_from_form).blocking();
  app.get("/notes/{id}/attachment", download).blocking();
  app.get("/changes", [](Request&, Response& response) { changes.subscribe(response.events()); });

  app.get("/api/notes", api_list).blocking();
  app.post("/api/notes", api_add).blocking();
  app.get("/api/notes/{id}", api_show).blocking();
  app.del("/api/notes/{id}", api_remove).blocking();
  return app.run(argc, argv);
}
