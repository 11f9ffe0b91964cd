#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/keyed_hash.h"

struct ssl_st;
struct bio_st;

namespace unisono::impl {

// TLS 1.3 with a pre-shared key, over a socket that never blocks. The first transfers carry the handshake on, and move
// nothing until it is over.
class Tls {
 public:
  enum class Role { caller, listener };

  // What error() gives besides the system's own.
  static constexpr int kNotTls = EPROTO;
  static constexpr int kOtherKey = EKEYREJECTED;
  static constexpr int kTampered = EBADMSG;

  Tls(int socket, Role role, const Secret& secret);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  // Bytes count as sent once the system has them. Those that did not must be offered again, unchanged.
  size_t send(std::string_view bytes);
  size_t receive(std::span<std::byte> room);

  // Saves system calls. The user must then ask holds_input() before it sleeps.
  void read_ahead();
  [[nodiscard]] bool holds_input() const;
  [[nodiscard]] bool is_established() const { return is_established_; }
  [[nodiscard]] bool holds_output() const { return sent_ != outgoing_.size(); }
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  // Zero after an orderly end.
  [[nodiscard]] int error() const { return error_; }

 private:
  static ssl_st* make_session();
  static bio_st* make_bio();
  unsigned copy_key(unsigned char* room) const;
  size_t fetch(std::span<char> room);
  size_t read_socket(std::span<char> room);
  bool flush();
  bool shake_hands();
  void end(int error);
  void note_refusal(int error);

  int socket_;
  Secret key_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  bool is_established_ = false;
  bool has_heard_ = false;
  bool has_ended_ = false;
  int error_ = 0;

  std::vector<char> outgoing_;  // Several records, which leave in one system call.
  size_t sent_ = 0;
  size_t withheld_ = 0;  // The plain bytes in `outgoing_`.
  uint64_t under_this_key_ = 0;

  std::vector<char> incoming_;
  std::span<char> unread_;
  bool is_flooded_ = false;  // The latest read has filled `incoming_`.
};

}  // namespace unisono::impl
