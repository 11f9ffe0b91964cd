#pragma once

#include <cstddef>
#include <type_traits>

namespace unisono::impl {

// Calls `body` with an element's size as a constant, so that copying or comparing one is a single instruction.
template <class Body>
auto with_width(size_t width, const Body& body) {
  switch (width) {
    case 1: return body(std::integral_constant<size_t, 1>());
    case 2: return body(std::integral_constant<size_t, 2>());
    case 4: return body(std::integral_constant<size_t, 4>());
    case 8: return body(std::integral_constant<size_t, 8>());
    default: return body(std::integral_constant<size_t, 16>());
  }
}

}  // namespace unisono::impl
