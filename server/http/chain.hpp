#pragma once

#include <utility>

namespace headroom::http {

/// Inherit this to be a member of a Chain with the same tag. A member leaves its chain when it is destroyed.
template <class Tag>
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { unlink(); }

  [[nodiscard]] bool is_linked() const noexcept { return next_ != this; }
  void unlink() noexcept {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  template <class, class>
  friend class Chain;

  Link* previous_ = this;
  Link* next_ = this;
};

/// A list that owns nothing and never allocates, so joining one cannot fail at the cap.
template <class Member, class Tag = Member>
class Chain {
 public:
  [[nodiscard]] bool empty() const noexcept { return !head_.is_linked(); }

  /// Takes the member out of any other chain with this tag.
  void push_back(Member& member) noexcept {
    Link<Tag>& link = member;
    link.unlink();
    link.previous_ = std::exchange(head_.previous_, &link);
    link.previous_->next_ = &link;
    link.next_ = &head_;
  }

  Member* pop_front() noexcept { return take(head_.next_); }
  Member* pop_back() noexcept { return take(head_.previous_); }

  /// Moves every member to `other`, which must be empty.
  void move_to(Chain& other) noexcept {
    if (empty()) return;
    other.head_.next_ = std::exchange(head_.next_, &head_);
    other.head_.previous_ = std::exchange(head_.previous_, &head_);
    other.head_.next_->previous_ = other.head_.previous_->next_ = &other.head_;
  }

  /// Visits the present members, oldest first. The visitor may add, remove or destroy any, but must not throw.
  template <class Visitor>
  void for_each(Visitor visit) noexcept {
    Chain unvisited;
    move_to(unvisited);
    while (Member* member = unvisited.pop_front()) {
      push_back(*member);
      visit(*member);
    }
  }

 private:
  Member* take(Link<Tag>* link) noexcept {
    if (link == &head_) return nullptr;
    link->unlink();
    return static_cast<Member*>(link);
  }

  Link<Tag> head_;
};

}  // namespace headroom::http
