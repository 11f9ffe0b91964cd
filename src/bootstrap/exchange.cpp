#include "bootstrap/exchange.h"

#include "base/settings.h"
#include "base/text.h"
#include "transport/handshake.h"

namespace unisono::impl {
namespace {

enum class Kind : uint8_t { contribution, withdrawal };

}  // namespace

Exchange::Exchange(int rank, int size, const Seal& seal) : rank_(rank), size_(size), seal_(seal) {
  if (size < 1 || size > kMostRanks) {
    fail(UNISONO_INVALID_ARGUMENT, "the rank count is {}, but must be from 1 to {}", size, kMostRanks);
  }
  if (rank < 0 || rank >= size) fail(UNISONO_INVALID_ARGUMENT, "rank {} is not from 0 to {}", rank, size - 1);
}

uint64_t Exchange::proof(int from, std::string_view body) const {
  return seal_.token == Secret{} ? 0 : keyed_hash(seal_.token, pack('s', round_, from, seal_.encrypts).append(body));
}

std::string Exchange::sealed(std::string_view body) const {
  return pack(kProtocol, uint8_t{seal_.encrypts}, proof(rank_, body)).append(body);
}

std::vector<std::string> Exchange::all_gather(std::string_view mine) {
  over_ = true;  // Whatever is thrown from here, the others learn it for themselves.
  std::vector<std::string> messages = trade(sealed(pack(Kind::contribution).append(mine)));
  std::vector<int> strangers;
  for (int rank = 0; rank < size_; ++rank) {
    Reader reader(messages.at(rank));
    if (reader.take<uint64_t>() != kProtocol) fail(UNISONO_MISMATCH, "rank {} runs another version of Unisono", rank);
    if (reader.take<uint8_t>() != uint8_t{seal_.encrypts})
      fail(UNISONO_INVALID_SETTING, "UNISONO_ENCRYPT differs between rank {} and rank {}", rank_, rank);
    if (const auto given = reader.take<uint64_t>(); given != proof(rank, reader.rest())) {
      strangers.push_back(rank);
    } else if (reader.take<Kind>() != Kind::contribution) {
      const Error reason = unpack_error(reader);
      fail(reason.status(), "rank {} failed during set-up: {}", rank, reason.what());
    }
    messages[rank] = std::string(reader.rest());
  }
  if (!strangers.empty())
    fail(UNISONO_INVALID_SETTING, "UNISONO_TOKEN differs between rank {} and {}", rank_, name_ranks(strangers));
  ++round_;
  over_ = false;
  return messages;
}

std::string pack_round(const std::vector<std::string>& messages) {
  std::string round = pack(Kind::contribution);
  for (const std::string& message : messages) round += pack(uint64_t{message.size()}) + message;
  return round;
}

std::string pack_failed_round(const Error& error) { return pack(Kind::withdrawal).append(pack_error(error)); }

std::vector<std::string> unpack_round(std::string_view round, int size) {
  Reader reader(round);
  if (reader.take<Kind>() != Kind::contribution) throw unpack_error(reader);
  std::vector<std::string> messages(size);
  for (std::string& message : messages) message = reader.take(reader.take<uint64_t>());
  return messages;
}

void Exchange::withdraw(const Error& reason) noexcept {
  if (std::exchange(over_, true)) return;
  try {
    trade(sealed((pack(Kind::withdrawal) + pack_error(reason)).substr(0, kLongestMessage)));
  } catch (...) {  // NOLINT(bugprone-empty-catch): the caller is about to report `reason`, which matters more.
  }
}

}  // namespace unisono::impl
