#include "bootstrap/id.h"

#include <mutex>

#include "bootstrap/client.h"
#include "os/process.h"
#include "transport/contact.h"

namespace unisono::impl {
namespace {

struct IdContent {
  uint64_t protocol;
  Secret secret;
  uint64_t name;
  uint64_t network;  // Of the maker.
  Contact contact;   // No port: rank 0 will listen on a local socket.
};
static_assert(sizeof(IdContent) <= sizeof(unisono_id));

uint64_t own_network() { return machine_identity() ^ network_identity(); }

// The servers of this process's ids. A rank in this process takes its server over, and so keeps it until all are
// served.
class Servers {
 public:
  static Servers& of_this_process() {
    static auto* const servers = new Servers;  // Never destroyed: exit must not wait for a set-up.
    return *servers;
  }

  void keep(uint64_t name, std::unique_ptr<BootstrapServer> server) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(servers_, [](const auto& entry) {
      return entry.first.first == process_identity() && entry.second->finished();
    });
    servers_[{process_identity(), name}] = std::move(server);
  }

  std::unique_ptr<BootstrapServer> take(uint64_t name) {
    const std::scoped_lock lock(mutex_);
    const auto entry = servers_.extract({process_identity(), name});
    return entry ? std::move(entry.mapped()) : nullptr;
  }

 private:
  std::mutex mutex_;
  // A forked child has its parent's entries, but not their threads.
  std::map<std::pair<uint64_t, uint64_t>, std::unique_ptr<BootstrapServer>> servers_;
};

}  // namespace

unisono_id create_id(unisono_reach reach, const Settings& settings) {
  if (unsigned(reach) > UNISONO_ANY_HOST) fail(UNISONO_INVALID_ARGUMENT, "{} is not a unisono_reach", int(reach));
  IdContent content{kProtocol, {random_word(), random_word()}, random_word(), own_network(), {}};
  if (reach == UNISONO_ANY_HOST) {
    std::vector<Interface> interfaces = list_interfaces(settings.interfaces);
    auto server = std::make_unique<BootstrapServer>(listening_address(interfaces, !settings.interfaces.empty()),
                                                    content.secret, settings.timeout, Log(settings.log, 0));
    content.contact = Contact(interfaces, server->port());
    Servers::of_this_process().keep(content.name, std::move(server));
  }
  unisono_id id{};
  std::memcpy(&id, &content, sizeof content);
  return id;
}

std::unique_ptr<Exchange> bootstrap_by_id(const unisono_id& id, int rank, int size, const Settings& settings) {
  const auto content = Reader(bytes_of(id)).take<IdContent>();
  if (content.protocol != kProtocol) {
    fail(UNISONO_INVALID_ARGUMENT, "the id did not come from unisono_id_create of this version of Unisono");
  }
  BootstrapPlace place{.secret = content.secret};
  if (content.contact.port != 0) {
    place.addresses = content.contact.addresses(list_interfaces({}));
    place.server = Servers::of_this_process().take(content.name);
  } else if (content.network == own_network()) {
    place.listen = Address::local(fmt::format("unisono-{:016x}", content.name));
    place.addresses = {*place.listen};
  } else {
    fail(UNISONO_INVALID_ARGUMENT,
         "the id was made with UNISONO_THIS_HOST, on another host or in another network namespace");
  }
  return std::make_unique<BootstrapClient>(rank, size, std::move(place), Patience(settings), Log(settings.log, rank));
}

}  // namespace unisono::impl
