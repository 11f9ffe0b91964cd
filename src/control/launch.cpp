#include "control/launch.h"

#include "base/text.h"
#include "control/meeting.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

struct IdContent {
  uint64_t protocol;
  Secret secret;
  uint64_t name;
};
static_assert(sizeof(IdContent) <= sizeof(unisono_id));

MeetingPlace local_place(std::string_view name, const Secret& secret) {
  const Address address = Address::local(name);
  return {{address}, address, secret};
}

MeetingPlace place_from_settings(const Settings& settings) {
  const MeetingAddress& address = settings.address.value();
  const Secret secret = derive_secret(settings.token);
  if (!address.port) return local_place(address.host, secret);
  const std::vector<Address> addresses = Address::resolve(address.host, *address.port);
  if (settings.token.empty() &&
      !std::all_of(addresses.begin(), addresses.end(), std::mem_fn(&Address::stays_on_host))) {
    fail(UNISONO_INVALID_SETTING,
         "UNISONO_ADDRESS names {}, which other hosts can reach. Set UNISONO_TOKEN to the same secret on every rank.",
         quote(address.host));
  }
  return {addresses, addresses.front(), secret};
}

}  // namespace

unisono_id create_id(unisono_reach reach) {
  if (reach != UNISONO_THIS_HOST) fail(UNISONO_INVALID_ARGUMENT, "{} is not a unisono_reach", int(reach));
  const IdContent content{kProtocol, {random_word(), random_word()}, random_word()};
  unisono_id id{};
  std::memcpy(&id, &content, sizeof content);
  return id;
}

std::unique_ptr<Exchange> meet_by_id(const unisono_id& id, int rank, int size, const Settings& settings) {
  const auto content = Reader(bytes_of(id)).take<IdContent>();
  if (content.protocol != kProtocol) {
    fail(UNISONO_INVALID_ARGUMENT, "the id did not come from unisono_id_create of this version of Unisono");
  }
  return std::make_unique<Meeting>(rank, size,
                                   local_place(fmt::format("unisono-{:016x}", content.name), content.secret),
                                   settings.timeout, Log(settings.log, rank));
}

std::unique_ptr<Exchange> meet_by_environment(const Environment& environment, const Settings& settings) {
  if (!settings.rank && !settings.world_size && !settings.address) {
    // Running each of a job's processes as a world of one would give wrong answers in silence.
    for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
      if (const auto found = environment.find(name); found != environment.end() && found->second != "1") {
        fail(UNISONO_INVALID_SETTING, "{} shows a job of several ranks. Set RANK, WORLD_SIZE and UNISONO_ADDRESS.",
             name);
      }
    }
    return std::make_unique<SoloExchange>();
  }
  if (!settings.rank || !settings.world_size || (!settings.address && settings.world_size != 1)) {
    const char* missing = !settings.rank ? "RANK" : "WORLD_SIZE";
    fail(UNISONO_INVALID_SETTING, "{} is not set. Starting by hand needs RANK, WORLD_SIZE and UNISONO_ADDRESS.",
         settings.rank && settings.world_size ? "UNISONO_ADDRESS" : missing);
  }
  if (*settings.rank >= *settings.world_size) {
    fail(UNISONO_INVALID_SETTING, "RANK={} must be below WORLD_SIZE={}", *settings.rank, *settings.world_size);
  }
  if (settings.world_size == 1) return std::make_unique<SoloExchange>();
  return std::make_unique<Meeting>(*settings.rank, *settings.world_size, place_from_settings(settings),
                                   settings.timeout, Log(settings.log, *settings.rank));
}

}  // namespace unisono::impl
