#include "os/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <utility>

#include "base/bytes.h"

namespace unisono::impl {
namespace {

// Short enough for the records to stay in the cache between the cipher and the socket.
constexpr size_t kLongestBatch = 136 * kKiB;
// AES-GCM is good for 2^24.5 records under one key (RFC 8446, section 5.5).
constexpr uint64_t kMostRecordsUnderOneKey = uint64_t{1} << 22;

Tls& tls_of(SSL* session) { return *static_cast<Tls*>(SSL_get_app_data(session)); }
Tls& tls_of(BIO* bio) { return *static_cast<Tls*>(BIO_get_data(bio)); }

}  // namespace

SSL* Tls::make_session() {
  static SSL_CTX* const context = [] {
    SSL_CTX* const made = SSL_CTX_new(TLS_method());
    check_openssl(made != nullptr && SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) == 1 &&
                      SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") == 1 &&
                      SSL_CTX_set_num_tickets(made, 0) == 1,
                  "offer TLS 1.3");
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_client_callback(
        made, [](SSL* session, const char* /*hint*/, char* name, unsigned name_room, unsigned char* key, unsigned) {
          OPENSSL_strlcpy(name, "unisono", name_room);
          return tls_of(session).copy_key(key);
        });
    SSL_CTX_set_psk_server_callback(made, [](SSL* session, const char* /*name*/, unsigned char* key, unsigned) {
      return tls_of(session).copy_key(key);
    });
    return made;
  }();
  return SSL_new(context);
}

// OpenSSL's own socket BIO makes a system call for each record, and raises SIGPIPE.
BIO* Tls::make_bio() {
  static BIO_METHOD* const method = [] {
    BIO_METHOD* const made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "unisono");
    check_openssl(made != nullptr, "describe a socket");
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return long{command == BIO_CTRL_FLUSH}; });
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int count) {
      try {
        tls_of(bio).outgoing_.insert(tls_of(bio).outgoing_.end(), bytes, bytes + count);
      } catch (const std::bad_alloc&) {
        return -1;
      }
      return count;
    });
    BIO_meth_set_read(made, [](BIO* bio, char* room, int capacity) {
      const size_t bytes = tls_of(bio).fetch({room, size_t(capacity)});
      bytes == 0 ? BIO_set_retry_read(bio) : BIO_clear_retry_flags(bio);
      return bytes == 0 ? -1 : int(bytes);
    });
    return made;
  }();
  return BIO_new(method);
}

Tls::Tls(int socket, Role role, const Secret& secret)
    : socket_(socket), key_(derive_secret(bytes_of(secret), "tls")), session_(make_session(), SSL_free) {
  BIO* const bio = session_ ? make_bio() : nullptr;
  check_openssl(bio != nullptr, "begin a connection");
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(session_.get(), bio, bio);
  SSL_set_app_data(session_.get(), this);
  role == Role::caller ? SSL_set_connect_state(session_.get()) : SSL_set_accept_state(session_.get());
  // A caller trusts no certificate, so only the key gets a handshake through.
  if (role == Role::caller) SSL_set_verify(session_.get(), SSL_VERIFY_PEER, nullptr);
}

Tls::~Tls() { OPENSSL_cleanse(key_.data(), sizeof key_); }

unsigned Tls::copy_key(unsigned char* room) const {
  std::memcpy(room, key_.data(), sizeof key_);
  return sizeof key_;
}

void Tls::end(int error) {
  if (!std::exchange(has_ended_, true)) error_ = error;
}

// OpenSSL has given up, unless it only waits for bytes. Its errors must not be left for the program to find.
void Tls::note_refusal(int error) {
  BIO* const bio = SSL_get_rbio(session_.get());
  const bool waits = BIO_should_retry(bio) != 0;
  BIO_clear_retry_flags(bio);
  if (waits) return;
  ERR_clear_error();
  has_ended_ = true;
  error_ = error;
}

size_t Tls::read_socket(std::span<char> room) {
  const ssize_t bytes = recv(socket_, room.data(), room.size(), MSG_DONTWAIT);
  if (bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR)) end(bytes == 0 ? 0 : errno);
  if (bytes <= 0) return 0;
  if (std::exchange(has_heard_, true) || room[0] == SSL3_RT_HANDSHAKE || room[0] == SSL3_RT_ALERT) return size_t(bytes);
  end(kNotTls);
  return 0;
}

size_t Tls::fetch(std::span<char> room) {
  if (incoming_.empty()) return read_socket(room);
  if (unread_.empty()) {
    unread_ = std::span(incoming_).first(read_socket(incoming_));
    is_flooded_ = unread_.size() == incoming_.size();
  }
  const size_t bytes = std::min(room.size(), unread_.size());
  std::copy_n(unread_.data(), bytes, room.data());
  unread_ = unread_.subspan(bytes);
  return bytes;
}

bool Tls::flush() {
  if (!holds_output()) return true;
  const ssize_t bytes = ::send(socket_, &outgoing_[sent_], outgoing_.size() - sent_, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (bytes < 0 && errno != EAGAIN && errno != EINTR) end(errno);
  sent_ += size_t(std::max<ssize_t>(bytes, 0));
  if (holds_output()) return false;
  outgoing_.clear();
  sent_ = 0;
  return true;
}

bool Tls::shake_hands() {
  if (is_established_ || has_ended_) return is_established_;
  const bool is_over = SSL_do_handshake(session_.get()) == 1 && SSL_session_reused(session_.get()) == 1;
  if (!is_over) note_refusal(kOtherKey);
  is_established_ = flush() && is_over;
  return is_established_;
}

size_t Tls::send(std::string_view bytes) {
  if (!shake_hands()) return 0;
  size_t total = 0;
  while (!has_ended_ && flush()) {
    total += std::exchange(withheld_, 0);
    if (total == bytes.size()) break;
    if (under_this_key_ >= kMostRecordsUnderOneKey && SSL_key_update(session_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1)
      under_this_key_ = 0;
    if (SSL_write_ex(session_.get(), &bytes[total], std::min(bytes.size() - total, kLongestBatch), &withheld_) != 1) {
      ERR_clear_error();
      end(ENOMEM);
    }
    under_this_key_ += divide_up(withheld_, SSL3_RT_MAX_PLAIN_LENGTH);
  }
  return total;
}

size_t Tls::receive(std::span<std::byte> room) {
  if (!shake_hands() || error_ == kTampered) return 0;
  if (is_flooded_ && unread_.empty() && incoming_.size() < kLongestBatch) incoming_.resize(kLongestBatch);
  size_t total = 0;
  for (size_t bytes = 0; total < room.size() && (total == 0 || holds_input()); total += bytes) {
    if (SSL_read_ex(session_.get(), &room[total], room.size() - total, &bytes) == 1) continue;
    note_refusal(kTampered);
    break;
  }
  return total;
}

void Tls::read_ahead() { incoming_.resize(kKiB); }

bool Tls::holds_input() const { return error_ != kTampered && (!unread_.empty() || SSL_pending(session_.get()) != 0); }

}  // namespace unisono::impl
