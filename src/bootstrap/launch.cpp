#include "bootstrap/launch.h"

#include "base/text.h"
#include "bootstrap/by_hand.h"
#include "bootstrap/launchers/launcher.h"

namespace unisono::impl {
namespace {

std::unique_ptr<Exchange> bootstrap_by_hand(const Environment& environment, const Settings& settings) {
  if (settings.by_hand_error) throw Error(*settings.by_hand_error);
  const bool has_address = settings.address || environment.contains("MASTER_ADDR");
  if (!settings.rank || !settings.world_size || (!has_address && settings.world_size != 1)) {
    const char* missing = !settings.rank ? "RANK" : "WORLD_SIZE";
    fail(UNISONO_INVALID_SETTING, "{} is not set. Starting by hand needs RANK, WORLD_SIZE and UNISONO_ADDRESS.",
         settings.rank && settings.world_size ? "UNISONO_ADDRESS" : missing);
  }
  if (*settings.rank >= *settings.world_size) {
    fail(UNISONO_INVALID_SETTING, "RANK={} must be below WORLD_SIZE={}", *settings.rank, *settings.world_size);
  }
  if (settings.world_size == 1) return std::make_unique<SoloExchange>();
  return std::make_unique<BootstrapClient>(*settings.rank, *settings.world_size,
                                           place_by_hand(environment, settings).value(), Patience(settings),
                                           Log(settings.log, *settings.rank));
}

}  // namespace

std::string_view launcher_text(const Environment& environment, const char* name) {
  const auto found = environment.find(name);
  return found != environment.end() ? std::string_view(found->second) : "";
}

int launcher_number(const Environment& environment, const char* name) {
  const std::optional<int> number = parse_number<int>(launcher_text(environment, name));
  if (!number || *number < 0 || *number > UINT16_MAX) {
    fail(UNISONO_INVALID_SETTING, "{}={}: expected a whole number from 0 to {}", name,
         quote(launcher_text(environment, name)), UINT16_MAX);
  }
  return *number;
}

// Launchers nest, as torchrun does inside srun. The order here goes from the inside out.
std::unique_ptr<Exchange> bootstrap_by_environment(const Environment& environment, const Settings& settings) {
  if (!settings.address && launcher_text(environment, "TORCHELASTIC_USE_AGENT_STORE") == "True" &&
      environment.contains("MASTER_ADDR")) {
    return bootstrap_through(join_torchrun(environment, settings), settings);
  }
  const bool by_hand = settings.address || (settings.rank && environment.contains("MASTER_ADDR"));
  if (!by_hand && environment.contains("PMI_FD")) return bootstrap_through(join_pmi(environment, settings), settings);
  if (!by_hand && environment.contains("PMIX_NAMESPACE"))
    return bootstrap_through(join_pmix(environment, settings), settings);
  if (by_hand || settings.rank || settings.world_size || settings.by_hand_error)
    return bootstrap_by_hand(environment, settings);
  // Running each of a job's processes as a world of one would give wrong answers in silence.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMI_PORT", "SLURM_STEP_NUM_TASKS"}) {
    if (environment.contains(name) && launcher_text(environment, name) != "1") {
      fail(UNISONO_INVALID_SETTING,
           "{} shows a job of several ranks, but the launcher offers no way to meet. Use srun --mpi=pmix, or set RANK, "
           "WORLD_SIZE and UNISONO_ADDRESS.",
           name);
    }
  }
  return std::make_unique<SoloExchange>();
}

}  // namespace unisono::impl
