#include "store.hpp"

#include <sqlite3.h>

#include <new>
#include <stdexcept>

namespace {

/// Running out of memory becomes std::bad_alloc, which Headroom answers with 503.
int check(sqlite3* database, int result) {
  if (result == SQLITE_NOMEM) throw std::bad_alloc{};
  if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE) {
    throw std::runtime_error{std::string{"SQLite: "} + sqlite3_errmsg(database)};
  }
  return result;
}

void execute(sqlite3* database, const char* sql) {
  check(database, sqlite3_exec(database, sql, nullptr, nullptr, nullptr));
}

int bind(sqlite3_stmt* statement, int index, std::int64_t number) {
  return sqlite3_bind_int64(statement, index, number);
}

int bind(sqlite3_stmt* statement, int index, const std::string& text) {
  return sqlite3_bind_text64(statement, index, text.data(), text.size(), SQLITE_STATIC, SQLITE_UTF8);
}

std::string text_column(sqlite3_stmt* statement, int index) {
  const unsigned char* const text = sqlite3_column_text(statement, index);
  if (text == nullptr) throw std::bad_alloc{};
  return {text, text + sqlite3_column_bytes(statement, index)};
}

using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

Statement prepare(sqlite3* database, const char* sql) {
  sqlite3_stmt* statement = nullptr;
  check(database, sqlite3_prepare_v2(database, sql, -1, &statement, nullptr));
  return {statement, sqlite3_finalize};
}

/// Rolls back unless it is committed. That is prepared first, because there may be no memory for it later.
class Transaction {
 public:
  explicit Transaction(sqlite3* database) : database_{database}, rollback_{prepare(database, "ROLLBACK")} {
    execute(database, "BEGIN IMMEDIATE");
  }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    if (sqlite3_get_autocommit(database_) == 0) sqlite3_step(rollback_.get());
  }

  void commit() { execute(database_, "COMMIT"); }

 private:
  sqlite3* database_;
  Statement rollback_;
};

/// Runs a statement whose rows, if any, are notes.
template <class... Arguments>
std::vector<Note> query(sqlite3* database, const char* sql, const Arguments&... arguments) {
  const Statement owner = prepare(database, sql);
  sqlite3_stmt* const statement = owner.get();
  int index = 0;
  (check(database, ::bind(statement, ++index, arguments)), ...);

  std::vector<Note> notes;
  while (check(database, sqlite3_step(statement)) == SQLITE_ROW) {
    notes.push_back({sqlite3_column_int64(statement, 0), text_column(statement, 1), text_column(statement, 2)});
  }
  return notes;
}

}  // namespace

Store::Store(std::filesystem::path folder) : folder_{std::move(folder)}, database_{nullptr, sqlite3_close} {
  std::filesystem::create_directories(folder_ / "attachments");
  sqlite3* database = nullptr;
  const int result = sqlite3_open((folder_ / "notes.db").c_str(), &database);
  database_.reset(database);
  check(database, result);
  execute(database, R"(
    PRAGMA busy_timeout = 5000;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS notes (
      id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT NOT NULL, attachment TEXT NOT NULL);
  )");
}

Note Store::add(std::string text, const headroom::Upload* attachment) {
  sqlite3* const database = database_.get();
  Note note{.text = std::move(text), .attachment = attachment != nullptr ? attachment->filename : ""};
  Transaction transaction{database};
  query(database, "INSERT INTO notes (text, attachment) VALUES (?, ?)", note.text, note.attachment);
  note.id = sqlite3_last_insert_rowid(database);
  if (attachment != nullptr) attachment->content.save_as(attachment_path(note.id));
  transaction.commit();
  return note;
}

void Store::remove(std::int64_t id) {
  query(database_.get(), "DELETE FROM notes WHERE id = ?", id);
  std::filesystem::remove(attachment_path(id));
}

std::optional<Note> Store::find(std::int64_t id) const {
  std::vector<Note> notes = query(database_.get(), "SELECT * FROM notes WHERE id = ?", id);
  return notes.empty() ? std::nullopt : std::optional{std::move(notes.front())};
}

std::vector<Note> Store::newest(int count, std::int64_t before) const {
  return query(database_.get(), "SELECT * FROM notes WHERE id < ? ORDER BY id DESC LIMIT ?", before, count);
}

std::filesystem::path Store::attachment_path(std::int64_t id) const {
  return folder_ / "attachments" / std::to_string(id);
}

void Store::drop_caches() noexcept {
  sqlite3_db_release_memory(database_.get());
}
