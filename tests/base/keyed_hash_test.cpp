#include "base/keyed_hash.h"

#include <gtest/gtest.h>

namespace unisono::impl {
namespace {

// The worked example in the appendix of the SipHash paper.
TEST(KeyedHash, IsSipHash) {
  const Secret key{0x0706050403020100, 0x0f0e0d0c0b0a0908};
  EXPECT_EQ(keyed_hash(key, std::string_view("\0\1\2\3\4\5\6\7\10\11\12\13\14\15\16", 15)), 0xa129ca6149be45e5);
}

}  // namespace
}  // namespace unisono::impl
