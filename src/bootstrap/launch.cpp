#include "bootstrap/launch.h"

#include "base/text.h"
#include "bootstrap/client.h"
#include "bootstrap/id.h"
#include "bootstrap/launchers/launcher.h"
#include "os/interfaces.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

std::string_view value_of(const Environment& environment, const char* name) {
  const auto found = environment.find(name);
  return found != environment.end() ? std::string_view(found->second) : "";
}

BootstrapPlace place_at(const BootstrapAddress& address, const std::string& token) {
  BootstrapPlace place{.secret = derive_secret(token)};
  place.addresses =
      address.port ? Address::resolve(address.host, *address.port) : std::vector{Address::local(address.host)};
  place.listen = place.addresses.front();
  const bool stays = std::all_of(place.addresses.begin(), place.addresses.end(), std::mem_fn(&Address::stays_on_host));
  if (token.empty() && !stays) {
    fail(
        UNISONO_INVALID_SETTING,
        "the ranks are to meet at {}, which other hosts can reach. Set UNISONO_TOKEN to the same secret on every rank.",
        quote(address.host));
  }
  // Many systems give their own name a loopback address, under which other hosts would never find them.
  if (address.port && stays && !token.empty() && lowercase(address.host) == lowercase(host_name())) {
    place.listen = Address(wildcard_for(list_interfaces({})), *address.port);
  }
  return place;
}

std::unique_ptr<Exchange> bootstrap_by_hand(const Environment& environment, const Settings& settings) {
  if (settings.by_hand_error) throw Error(*settings.by_hand_error);
  std::optional<BootstrapAddress> address = settings.address;
  if (!address && environment.contains("MASTER_ADDR")) {
    address = {environment.at("MASTER_ADDR"), uint16_t(launcher_number(environment, "MASTER_PORT"))};
  }
  if (!settings.rank || !settings.world_size || (!address && settings.world_size != 1)) {
    const char* missing = !settings.rank ? "RANK" : "WORLD_SIZE";
    fail(UNISONO_INVALID_SETTING, "{} is not set. Starting by hand needs RANK, WORLD_SIZE and UNISONO_ADDRESS.",
         settings.rank && settings.world_size ? "UNISONO_ADDRESS" : missing);
  }
  if (*settings.rank >= *settings.world_size) {
    fail(UNISONO_INVALID_SETTING, "RANK={} must be below WORLD_SIZE={}", *settings.rank, *settings.world_size);
  }
  if (settings.world_size == 1) return std::make_unique<SoloExchange>();
  return std::make_unique<BootstrapClient>(*settings.rank, *settings.world_size, place_at(*address, settings.token),
                                           Patience(settings), Log(settings.log, *settings.rank));
}

std::unique_ptr<Exchange> bootstrap_through(JobLauncher& launcher, const Settings& settings) {
  if (launcher.size == 1) return std::make_unique<SoloExchange>();
  std::string id;
  try {
    const unisono_reach reach = launcher.local_size == launcher.size ? UNISONO_THIS_HOST : UNISONO_ANY_HOST;
    if (launcher.rank == 0) id = pack(create_id(reach, settings));
  } catch (const Error&) {
    launcher.share(std::string(1, 0));
    throw;
  }
  id = launcher.share(id);
  if (id.size() != sizeof(unisono_id)) fail(UNISONO_RANK_LOST, "rank 0 failed during set-up, and has the reason");
  return bootstrap_by_id(Reader(id).take<unisono_id>(), launcher.rank, launcher.size, settings);
}

}  // namespace

int launcher_number(const Environment& environment, const char* name) {
  const std::optional<int> number = parse_number<int>(value_of(environment, name));
  if (!number || *number < 0 || *number > UINT16_MAX) {
    fail(UNISONO_INVALID_SETTING, "{}={}: expected a whole number from 0 to {}", name,
         quote(value_of(environment, name)), UINT16_MAX);
  }
  return *number;
}

// Launchers nest, as torchrun does inside srun. The order here goes from the inside out.
std::unique_ptr<Exchange> bootstrap_by_environment(const Environment& environment, const Settings& settings) {
  if (!settings.address && value_of(environment, "TORCHELASTIC_USE_AGENT_STORE") == "True" &&
      environment.contains("MASTER_ADDR")) {
    return bootstrap_through(*join_torchrun(environment, settings), settings);
  }
  const bool by_hand = settings.address || (settings.rank && environment.contains("MASTER_ADDR"));
  if (!by_hand && environment.contains("PMI_FD")) return bootstrap_through(*join_pmi(environment, settings), settings);
  if (!by_hand && environment.contains("PMIX_NAMESPACE")) return bootstrap_through(*join_pmix(settings), settings);
  if (by_hand || settings.rank || settings.world_size || settings.by_hand_error)
    return bootstrap_by_hand(environment, settings);
  // Running each of a job's processes as a world of one would give wrong answers in silence.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMI_PORT", "SLURM_STEP_NUM_TASKS"}) {
    if (environment.contains(name) && value_of(environment, name) != "1") {
      fail(UNISONO_INVALID_SETTING,
           "{} shows a job of several ranks, but the launcher offers no way to meet. Use srun --mpi=pmix, or set RANK, "
           "WORLD_SIZE and UNISONO_ADDRESS.",
           name);
    }
  }
  return std::make_unique<SoloExchange>();
}

}  // namespace unisono::impl
