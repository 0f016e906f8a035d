#include "server/tls/ticket_keys.hpp"

#include <algorithm>

#include <openssl/crypto.h>
#include <openssl/rand.h>

#include "server/tls/openssl.hpp"

namespace headroom::tls {
namespace {

std::chrono::seconds age(const TicketKey& key, std::chrono::seconds now) noexcept {
  return now - std::chrono::seconds{key.made_seconds};
}

void randomise(std::span<unsigned char> bytes) {
  allocated(RAND_priv_bytes(bytes.data(), static_cast<int>(bytes.size())) == 1);
}

}  // namespace

void TicketKeys::forget_old(std::chrono::seconds now) noexcept {
  while (!keys_.empty() && age(keys_.front(), now) >= 2 * period) {
    OPENSSL_cleanse(keys_.data(), sizeof(TicketKey));
    keys_.erase(keys_.begin());
  }
}

TicketKey TicketKeys::for_sealing(std::chrono::seconds now) {
  const std::lock_guard lock{mutex_};
  forget_old(now);
  if (keys_.empty() || age(keys_.back(), now) >= period) {
    TicketKey key{.made_seconds = now.count()};
    randomise(key.name);
    randomise(key.cipher_key);
    randomise(key.mac_key);
    keys_.push_back(key);
  }
  return keys_.back();
}

std::optional<TicketKey> TicketKeys::for_opening(std::span<const unsigned char, TicketKey::name_bytes> name,
                                                 std::chrono::seconds now) noexcept {
  const std::lock_guard lock{mutex_};
  forget_old(now);
  for (const TicketKey& key : keys_) {
    if (std::ranges::equal(key.name, name)) return key;
  }
  return std::nullopt;
}

std::vector<TicketKey> TicketKeys::all() const {
  const std::lock_guard lock{mutex_};
  return keys_;
}

}  // namespace headroom::tls
