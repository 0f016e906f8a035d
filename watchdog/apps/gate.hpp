#pragma once

// Between the workers, which send requests to an app, and the supervisor, which replaces it. While the gate is open a
// request passes with no lock and writes only its own worker's counters. A request counts itself and then looks at the
// gate; the supervisor closes the gate and then looks at the counts; so one of the two always sees the other.

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <string_view>

#include "os/descriptor.hpp"
#include "os/socket_address.hpp"
#include "watchdog/report/route_tally.hpp"
#include "watchdog/report/traffic.hpp"

namespace headroom::apps {

/// Copies of an app are numbered from 1 as they begin to serve. At most two have requests at once.
class Gate {
 public:
  /// One worker's counters. The pairs are for odd and even copies.
  struct alignas(64) Lane {
    std::array<std::atomic<std::uint32_t>, 2> calls{};
    std::array<std::atomic<std::uint32_t>, 2> streams{};
    report::Counter entries;
    report::Counter progress;
    report::Counter drops;
    std::function<void()> notify;
  };

  /// A request's presence in the app.
  class Pass {
   public:
    Pass() = default;
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() { leave(); }

    /// False if the gate is not open.
    [[nodiscard]] bool enter(Gate& gate, Lane& lane) noexcept;
    void leave() noexcept;
    [[nodiscard]] std::uint32_t copy() const noexcept { return copy_; }

    /// These do nothing unless it has entered. A recycle waits for calls, and dismisses streams.
    void note_progress() noexcept;
    void note_drop() noexcept;
    void become_stream() noexcept;
    [[nodiscard]] bool is_dismissed() const noexcept;

   private:
    const Gate* gate_ = nullptr;
    Lane* lane_ = nullptr;
    std::atomic<std::uint32_t>* count_ = nullptr;
    std::uint32_t copy_ = 0;
  };

  struct Activity {
    std::size_t calls = 0;
    std::size_t streams = 0;
    std::uint64_t entries = 0;   ///< Requests ever let in, to any copy.
    std::uint64_t progress = 0;  ///< Grows whenever any copy answers or moves bytes.
    std::uint64_t drops = 0;     ///< Requests that any copy has closed without answering.
  };

  /// It starts by holding requests. `tally` may be null.
  Gate(std::size_t queue_max, report::RouteTally* tally);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  // For workers.

  /// `notify` is called on the supervisor's thread after each change.
  [[nodiscard]] Lane& add_lane(std::function<void()> notify);
  void remove_lane(const Lane& lane) noexcept;

  /// 0 unless it is open.
  [[nodiscard]] std::uint32_t open_copy() const noexcept { return open_copy_; }
  [[nodiscard]] std::uint32_t dismissed_copy() const noexcept { return dismissed_copy_; }
  [[nodiscard]] bool is_refusing() const noexcept { return is_refusing_; }
  [[nodiscard]] bool is_holding() const noexcept { return open_copy() == 0 && !is_refusing(); }
  [[nodiscard]] os::SocketAddress address_of(std::uint32_t copy) const;
  [[nodiscard]] std::string failure() const;

  /// False if the queue is full. The first to join rings the doorbell.
  [[nodiscard]] bool join_queue() noexcept;
  void leave_queue() noexcept { --queued_; }
  void tally(std::string_view method, std::string_view path) noexcept {
    if (tally_ != nullptr) tally_->count(method, path);
  }

  // For the supervisor.

  void open(std::uint32_t copy, const os::SocketAddress& address);
  void hold();
  void refuse(std::string failure);
  void dismiss_streams(std::uint32_t copy);
  /// Has the next request ring the doorbell.
  void announce_next_entry() noexcept { announces_entry_ = true; }

  [[nodiscard]] Activity activity(std::uint32_t copy) const noexcept;
  [[nodiscard]] std::size_t queued() const noexcept { return queued_; }
  /// An eventfd.
  [[nodiscard]] int doorbell() const noexcept { return doorbell_.get(); }

  [[nodiscard]] static std::size_t calls_through_all() noexcept;

 private:
  void set_state(std::uint32_t open_copy, bool is_refusing);
  void notify_lanes() const;

  alignas(64) std::atomic<std::uint32_t> open_copy_{0};
  std::atomic<std::uint32_t> dismissed_copy_{0};
  std::atomic<bool> is_refusing_{false};
  std::atomic<bool> announces_entry_{false};
  const std::size_t queue_max_;
  report::RouteTally* const tally_;
  os::Descriptor doorbell_;

  alignas(64) std::atomic<std::size_t> queued_{0};
  mutable std::mutex mutex_;  ///< Guards the rest.
  std::list<Lane> lanes_;
  std::array<os::SocketAddress, 2> addresses_;
  std::string failure_;
};

}  // namespace headroom::apps
