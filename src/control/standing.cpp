#include "control/standing.h"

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

std::string pack_note(const Note& note) {
  return pack(note.kind, note.call_number, note.standing.calls_begun) + pack_optional(note.standing.signature) +
         pack_optional(note.standing.bulletin) + (note.failure ? pack_error(*note.failure) : "");
}

Note unpack_note(std::string_view bytes) {
  Reader reader(bytes);
  Note note{reader.take<Note::Kind>(), reader.take<uint64_t>()};
  note.standing = {Presence::alive, reader.take<uint64_t>(), take_optional<Signature>(reader),
                   take_optional<Bulletin>(reader)};
  if (note.kind == Note::Kind::failure) note.failure = unpack_error(reader);
  return note;
}

}  // namespace unisono::impl
