#include "bootstrap/invitation.h"

#include <mutex>

#include "bootstrap/token.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

// The servers of this process's invitations.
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

uint32_t check_of(const Secret& secret, const Secret& token) {
  return token == Secret{} ? 0 : uint32_t(keyed_hash(token, pack('c', secret))) | 1;
}

}  // namespace

Invitation Invitation::to_rank_zero(const Settings& settings) {
  const Secret secret{random_word(), random_word()};
  return {kProtocol, secret, check_of(secret, token_secret(settings)), uint16_t{settings.encrypt}, 0, Doorway::local()};
}

Invitation Invitation::to_this_process(unisono_reach reach, const Settings& settings, Seconds linger,
                                       size_t most_bytes) {
  Invitation invitation = to_rank_zero(settings);
  invitation.is_served = 1;
  const Log log(settings.log, 0);
  std::unique_ptr<BootstrapServer> server;
  const Secret secret = with_token(invitation.secret, token_secret(settings));
  const auto listen = [&](std::span<const Address> addresses) {
    server = std::make_unique<BootstrapServer>(addresses, secret, SetUpRules::of(settings).network, settings.timeout,
                                               log, linger);
    return server->port();
  };
  if (reach == UNISONO_THIS_HOST) {
    listen(invitation.doorway.addresses());
  } else {
    invitation.doorway =
        Doorway::on_network(settings.interfaces, listen, most_bytes - (sizeof invitation - Contact::kRoom));
  }
  if (const Contact& contact = invitation.doorway.contact; contact.is_cut != 0)
    log.warn("only {} of this host's addresses are made known; UNISONO_INTERFACE chooses among them", contact.count);
  Servers::of_this_process().keep(invitation.doorway.name, std::move(server));
  return invitation;
}

std::string Invitation::pack() const {
  static_assert(std::has_unique_object_representations_v<Invitation>);
  const std::string_view bytes = bytes_of(*this);
  return std::string(bytes.substr(0, bytes.find_last_not_of('\0') + 1));
}

std::optional<Invitation> Invitation::unpack(std::string_view bytes) {
  std::string whole(bytes);
  whole.resize(sizeof(Invitation));
  const auto invitation = Reader(whole).take<Invitation>();
  return invitation.protocol == kProtocol ? std::optional(invitation) : std::nullopt;
}

BootstrapPlace Invitation::place(const Settings& settings) const {
  const Secret token = token_secret(settings);
  // A local socket is never encrypted, so there the ranks can meet and compare their settings.
  if (!doorway.is_local() && (is_encrypted != 0) != settings.encrypt)
    fail(UNISONO_INVALID_SETTING, "UNISONO_ENCRYPT differs between this rank and the process at which the ranks meet");
  if (token_check != 0 && token_check != check_of(secret, token))
    fail(UNISONO_INVALID_SETTING, "UNISONO_TOKEN differs between this rank and the process that made the job's id");
  BootstrapPlace place{.addresses = doorway.addresses(),
                       .secret = token_check != 0 ? with_token(secret, token) : secret,
                       .token = token,
                       .rules = SetUpRules::of(settings)};
  if (is_served != 0) place.absence = BootstrapPlace::Absence::final;
  if (is_served == 0 && !place.addresses.empty()) place.listen = place.addresses.front();
  return place;
}

std::unique_ptr<BootstrapServer> Invitation::take_server() const {
  return is_served != 0 ? Servers::of_this_process().take(doorway.name) : nullptr;
}

}  // namespace unisono::impl
