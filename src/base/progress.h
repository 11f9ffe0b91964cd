#pragma once

namespace unisono::impl {

// What a step of work that never waits has achieved.
enum class Progress { stuck, moved, done };

}  // namespace unisono::impl
