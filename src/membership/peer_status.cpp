#include "membership/peer_status.h"

#include "base/bytes.h"

namespace unisono::impl {
namespace {

template <class T>
std::string pack_optional(const std::optional<T>& value) {
  return value ? pack(uint8_t{1}, *value) : pack(uint8_t{0});
}

template <class T>
std::optional<T> take_optional(Reader& reader) {
  return reader.take<uint8_t>() != 0 ? std::optional(reader.take<T>()) : std::nullopt;
}

}  // namespace

std::string pack_statement(const Statement& statement) {
  const PeerStatus& status = statement.status;
  return pack(uint8_t{status.is_gone()}, status.calls) + pack_optional(status.shrink) + pack_optional(status.subset) +
         (statement.failure ? pack_error(*statement.failure) : "");
}

Statement unpack_statement(std::string_view bytes) {
  Reader reader(bytes);
  Statement statement{{reader.take<uint8_t>() != 0 ? Presence::left : Presence::alive, reader.take<RecentCalls>(),
                       take_optional<ShrinkState>(reader), take_optional<SubsetCall>(reader)},
                      std::nullopt};
  if (!reader.rest().empty()) statement.failure = unpack_error(reader);
  return statement;
}

}  // namespace unisono::impl
