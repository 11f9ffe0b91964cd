#pragma once

#include "runtime/endpoint.h"
#include "runtime/line.h"
#include "runtime/note_stream.h"

namespace unisono::impl {

// Another process, or this one, as all communicators that reach it over the network share it. Only its Network touches
// it, under its lock.
struct Peer {
  enum class State {
    open,    // Also while it cannot be reached.
    left,    // It said farewell, nobody has ever listened for it, or it has dropped its end of the connections.
    closed,  // Its connections ended without a farewell, and cannot be made again. Unless a proxy lies, it is dead.
  };

  struct Control {
    NoteStream notes;
    Line line{Purpose::control};
  };

  struct Data {
    std::shared_ptr<Connection> connection;
    std::shared_ptr<Bond> bond;  // Under the connection's lock.
    Line line{Purpose::data};
  };

  // By the control connection if there is one, since only that has heartbeats.
  [[nodiscard]] Seconds unreachable_for() const {
    if (state != State::open || (!control && !tcp)) return 0s;
    return (control ? control->line : tcp->line).unreachable_for();
  }

  [[nodiscard]] bool is_dialing() const {
    return (control && control->line.is_dialing()) || (tcp && tcp->line.is_dialing());
  }

  // Neither process has anything to remember of the other.
  [[nodiscard]] bool is_untouched() const {
    const auto is_so = [](const auto& part) {
      return !part || (!part->line.has_connected() && part->line.may_be_dropped());
    };
    return is_so(control) && is_so(tcp);
  }

  // What its state has come to. A farewell comes only on the control connection, so the end of the one for data tells
  // no more than that the process is not there.
  [[nodiscard]] State conclusion() const {
    if (state != State::open) return state;
    if (has_said_farewell) return State::left;
    if (!control) return tcp && tcp->line.verdict() != Line::Verdict::none ? State::left : State::open;
    if (control->line.verdict() == Line::Verdict::none || control->notes.bond.holds_input()) return State::open;
    return control->line.verdict() == Line::Verdict::closed ? State::closed : State::left;
  }

  Ways ways;
  std::string ucx_address;
  State state = State::open;
  bool has_said_farewell = false;
  bool was_unreachable = false;

  std::unique_ptr<Control> control;
  std::unique_ptr<Data> tcp;
  std::shared_ptr<Connection> ucx;
};

}  // namespace unisono::impl
