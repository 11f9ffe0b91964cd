#include "bootstrap/id.h"

#include "bootstrap/invitation.h"

namespace unisono::impl {
namespace {

unisono_id id_of(const Invitation& invitation) {
  unisono_id id{};
  std::memcpy(&id, &invitation, sizeof id);
  return id;
}

Invitation invitation_in(const unisono_id& id) {
  const std::optional<Invitation> invitation = Invitation::unpack(bytes_of(id));
  if (!invitation)
    fail(UNISONO_INVALID_ARGUMENT, "the id did not come from unisono_id_create of this version of Unisono");
  return *invitation;
}

}  // namespace

unisono_id create_id(unisono_reach reach, const Settings& settings) {
  if (unsigned(reach) > UNISONO_ANY_HOST) fail(UNISONO_INVALID_ARGUMENT, "{} is not a unisono_reach", int(reach));
  if (reach == UNISONO_THIS_HOST) return id_of(Invitation::to_rank_zero(settings));
  return id_of(Invitation::to_this_process(reach, settings, BootstrapServer::kLinger, sizeof(unisono_id)));
}

unisono_id create_id_for_one_try(unisono_reach reach, const Settings& settings) {
  return id_of(Invitation::to_this_process(reach, settings, 0s, sizeof(unisono_id)));
}

BootstrapPlace place_of(const unisono_id& id, const Settings& settings) {
  BootstrapPlace place = invitation_in(id).place(settings);
  if (place.addresses.empty()) {
    fail(UNISONO_INVALID_ARGUMENT,
         "the id was made with UNISONO_THIS_HOST, on another host or in another network namespace");
  }
  return place;
}

std::unique_ptr<Exchange> bootstrap_by_id(const unisono_id& id, int rank, int size, const Settings& settings) {
  BootstrapPlace place = place_of(id, settings);
  place.server = invitation_in(id).take_server();
  return std::make_unique<BootstrapClient>(rank, size, std::move(place), Patience(settings), Log(settings.log, rank));
}

}  // namespace unisono::impl
