#pragma once

// A worker's sockets, in one edge-triggered epoll set. An idle connection is
// *parked* there: it has no object, only a 16-byte slot. The set survives exec with its registrations, so a restart
// takes no longer for ten thousand parked connections than for ten.

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "os/descriptor.hpp"
#include "server/http/request.hpp"

namespace headroom::net {

class Watcher {
 public:
  /// Called for every ready descriptor of a pass before any task runs. May not watch or forget descriptors.
  virtual void on_events(std::uint32_t events) noexcept = 0;
  /// The events to register for.
  [[nodiscard]] virtual std::uint32_t interest() const noexcept;
  /// Kernel memory behind the descriptor.
  [[nodiscard]] virtual std::size_t kernel_bytes() const noexcept { return 0; }
  /// Closing an inotify descriptor takes 10 ms, which a restart should not make clients wait for.
  [[nodiscard]] virtual bool is_slow_to_close() const noexcept { return false; }

 protected:
  ~Watcher() = default;
};

/// A connection with nothing in flight. The layout is part of the hand-over record.
struct Parked {
  std::int32_t descriptor = -1;
  std::uint32_t since_seconds = 0;  ///< On the monotonic clock.
  http::Entrance entrance = http::Entrance::site;
  bool is_new = false;  ///< It has sent nothing yet, not even a TLS hello.
  std::uint16_t unused = 0;
};

class SocketSet {
 public:
  static constexpr std::size_t events_per_pass = 64;

  /// Makes a new set unless given one from before an exec.
  explicit SocketSet(os::Descriptor inherited = {});

  [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

  /// Also takes a parked descriptor over, without a system call. Throws std::bad_alloc or std::system_error.
  void watch(int descriptor, Watcher& watcher);
  /// Applies a change of interest, and has present readiness reported again.
  void refresh(int descriptor) noexcept;
  /// Must come before close(): a forked child's copy would keep the registration alive.
  void forget(int descriptor) noexcept;

  /// With `later`, the next poll() reports it as readable, and the one after registers it if it is still open. It is
  /// not read any sooner, because the change to a file that was made before it connected has yet to be reported.
  enum class Registered { no, yes, later };
  void park(const Parked& connection, Registered registered);
  [[nodiscard]] std::size_t parked_count() const noexcept { return parked_count_; }
  /// The visitor may forget the connection.
  void for_each_parked(const std::function<void(const Parked&)>& visit);
  /// Lets up to `count` more parked connections stay open across exec. Returns whether that was all of them.
  bool make_parked_inheritable(std::size_t count = SIZE_MAX) noexcept;

  /// Waits for events and tells the watchers. `revive` gets each parked connection that has something to say.
  void poll(std::chrono::milliseconds timeout,
            const std::function<void(const Parked&, std::uint32_t)>& revive) noexcept;

  /// Takes all but the parked connections out of the epoll set, which is about to pass to the next generation.
  void suspend_watchers() noexcept;
  void resume_watchers() noexcept;
  void list_slow_to_close(std::vector<int>& descriptors);
  /// In a finisher: leaves the parked connections and the set to the daemon, and starts a set of the sorted `kept`.
  void restart_with(const http::Inheritance& kept);

  [[nodiscard]] std::size_t kernel_bytes() noexcept;
  /// Frees the parts of the table that are empty.
  void trim() noexcept;

 private:
  struct Slot {
    Watcher* watcher = nullptr;
    std::uint32_t since_seconds = 0;
    http::Entrance entrance = http::Entrance::site;
    bool is_parked : 1 = false;
    bool is_new : 1 = false;
    bool is_inheritable : 1 = false;
    bool is_late : 1 = false;  ///< Not yet registered.

    void set_inheritable(int descriptor, bool inheritable) noexcept {
      if (is_inheritable != inheritable) os::set_inheritable(descriptor, inheritable);
      is_inheritable = inheritable;
    }
    [[nodiscard]] Parked parked(int descriptor) const noexcept { return {descriptor, since_seconds, entrance, is_new}; }
  };
  static constexpr int page_slots = 256;
  using Page = std::array<Slot, page_slots>;

  void register_latecomers(std::size_t count) noexcept;
  [[nodiscard]] Slot* find(int descriptor) noexcept;
  [[nodiscard]] Slot& find_or_add(int descriptor);
  int control(int operation, int descriptor, const Watcher* watcher) noexcept;
  template <class Visitor>
  void for_each_slot(Visitor visit);

  os::Descriptor epoll_;
  std::vector<std::unique_ptr<Page>> pages_;  ///< By descriptor; grown on demand, never sized from a limit.
  std::vector<int> latecomers_;
  std::size_t reported_latecomers_ = 0;  ///< At the front.
  std::size_t parked_count_ = 0;
};

}  // namespace headroom::net
