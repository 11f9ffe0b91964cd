#pragma once

#include <string_view>

#include "transport/connection.h"

namespace unisono::impl {

// What goes over a control connection, ahead of a text that only endpoints understand.
struct NoteHeader {
  enum class Kind : uint32_t {
    question,
    statement,
    no_such_endpoint,  // In answer to a question.
    farewell,          // From a process that has no communicator left.
  };

  Kind kind = Kind::farewell;
  int32_t from_rank = 0;
  int64_t to_rank = 0;
  EndpointId from = 0;
  EndpointId to = 0;
};

// One rank's end of a communicator, as the monitor thread sees it. These run on that thread, and must not wait.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // Something has happened that may concern it: a failure, a death, or a plea from a rank of this host.
  virtual void inspect() = 0;
  virtual void hear(const NoteHeader& header, std::string_view text) = 0;
  // At every tick, if it has asked for that.
  virtual void tick() = 0;
  // The monitor thread could not do its work.
  virtual void end_with(const Error& error) = 0;
};

}  // namespace unisono::impl
