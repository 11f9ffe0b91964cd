#include "base/keyed_hash.h"

#include <bit>

namespace unisono::impl {
namespace {

using State = std::array<uint64_t, 4>;

void mix(State& state, int rounds) {
  auto& [a, b, c, d] = state;
  for (int round = 0; round < rounds; ++round) {
    a += b, c += d;
    b = std::rotl(b, 13) ^ a, d = std::rotl(d, 16) ^ c;
    a = std::rotl(a, 32);
    c += b, a += d;
    b = std::rotl(b, 17) ^ c, d = std::rotl(d, 21) ^ a;
    c = std::rotl(c, 32);
  }
}

void absorb(State& state, uint64_t word) {
  state[3] ^= word;
  mix(state, 2);
  state[0] ^= word;
}

uint64_t little_endian_word(std::string_view bytes) {
  uint64_t word = 0;
  for (size_t i = 0; i < bytes.size(); ++i) word |= uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  return word;
}

}  // namespace

uint64_t keyed_hash(const Secret& key, std::string_view message) {
  State state{key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d, key[0] ^ 0x6c7967656e657261,
              key[1] ^ 0x7465646279746573};
  const uint64_t length = message.size();
  for (; message.size() >= 8; message.remove_prefix(8)) absorb(state, little_endian_word(message.substr(0, 8)));
  absorb(state, little_endian_word(message) | length << 56);
  state[2] ^= 0xff;
  mix(state, 4);
  return state[0] ^ state[1] ^ state[2] ^ state[3];
}

Secret derive_secret(std::string_view text) { return {keyed_hash({1, 0}, text), keyed_hash({2, 0}, text)}; }

}  // namespace unisono::impl
