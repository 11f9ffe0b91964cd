#pragma once

#include "transport/contact.h"
#include "transport/handshake.h"

namespace unisono::impl {

// What the settings say about set-up's connections.
struct SetUpRules {
  static SetUpRules of(const Settings& settings) { return {{settings.encrypt, settings.ports}, settings.interfaces}; }

  NetworkRules network;
  std::vector<std::string> interfaces;  // On which a rank may listen for others.
};

// Where a listener of set-up is found: on the network, or at a local socket.
struct Doorway {
  // Listens on one port at all the addresses, and returns it.
  using Listen = std::function<uint16_t(std::span<const Address> addresses)>;

  static Doorway local();
  // On the interfaces with these `names`, or on all.
  static Doorway on_network(const std::vector<std::string>& names, const Listen& listen, size_t room = Contact::kRoom);

  [[nodiscard]] bool is_local() const { return contact.port == 0; }
  // None if it is local to another host.
  [[nodiscard]] std::vector<Address> addresses() const;

  uint64_t network;  // Of its maker.
  uint64_t name;
  Contact contact;
};

}  // namespace unisono::impl
