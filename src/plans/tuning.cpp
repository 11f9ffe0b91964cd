#include "plans/tuning.h"

#include <set>

#include "base/settings.h"
#include "base/text.h"

namespace unisono::impl {
namespace {

constexpr std::array<std::string_view, 3> kConditions{"bytes", "memory", "ranks"};
constexpr std::array<std::string_view, 2> kMemories{"host", "cuda"};

// Names also match without their underscores, as in "allreduce".
size_t parse_name(std::string_view text, std::span<const std::string_view> names) {
  const auto letters = [](std::string_view name) {
    std::string result(name);
    std::erase_if(result, [](char letter) { return letter == '_' || letter == '-'; });
    return result;
  };
  const auto found =
      std::find_if(names.begin(), names.end(), [&](auto name) { return letters(name) == letters(text); });
  return parse_choice(found != names.end() ? *found : text, names);
}

size_t parse_amount(std::string_view text, bool has_units) {
  const size_t digits = std::min(text.size(), text.find_first_not_of("0123456789"));
  std::string_view unit = text.substr(digits);
  size_t shift = 0;
  if (const size_t prefix = std::string_view("kmgt").find(unit.substr(0, 1));
      has_units && !unit.empty() && prefix < 4) {
    shift = 10 * (prefix + 1);
    unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
  }
  const std::optional<size_t> number = parse_number<size_t>(text.substr(0, digits));
  if (!number || (!unit.empty() && (!has_units || unit != "b")) || *number > SIZE_MAX >> shift) {
    fail(UNISONO_INVALID_SETTING, "{} is not {}", quote(text),
         has_units ? "a size such as 512, 64K or 1MiB" : "a whole number");
  }
  return *number << shift;
}

}  // namespace

Tuning::Range Tuning::parse_range(std::string_view text, bool has_units) {
  const size_t dash = text.find('-');
  if (dash == std::string_view::npos) return {parse_amount(text, has_units), parse_amount(text, has_units)};
  Range range;
  if (dash != 0) range.least = parse_amount(text.substr(0, dash), has_units);
  if (const std::string_view end = text.substr(dash + 1); !end.empty() && end != "inf")
    range.most = parse_amount(end, has_units);
  if (range.least > range.most) fail(UNISONO_INVALID_SETTING, "the range {} ends before it begins", quote(text));
  return range;
}

Tuning::Entry Tuning::parse_entry(std::string_view text) {
  const std::vector<std::string_view> fields = split(text, ":");
  if (fields.size() < 2)
    fail(UNISONO_INVALID_SETTING, "expected COLLECTIVE[:bytes=A-B][:memory=host|cuda][:ranks=A-B]:ALGORITHM");
  Entry entry;
  std::vector<std::string_view> names;
  for (const CollectiveInfo& collective : std::span(kCollectives).first(size_t(Collective::split)))
    names.push_back(collective.name);
  entry.collective = Collective(parse_name(fields.front(), names));

  std::set<std::string_view> seen;
  for (const std::string_view field : std::span(fields).subspan(1, fields.size() - 2)) {
    const size_t equals = field.find('=');
    const std::string_view condition = kConditions[parse_choice(field.substr(0, equals), kConditions)];
    const std::string_view value = equals == std::string_view::npos ? "" : field.substr(equals + 1);
    if (!seen.insert(condition).second) fail(UNISONO_INVALID_SETTING, "{} is given twice", condition);
    if (condition == "bytes") entry.bytes = parse_range(value, true);
    if (condition == "ranks") entry.ranks = parse_range(value, false);
    if (condition == "memory") entry.memory = Placement(parse_choice(value, kMemories));
  }
  if (seen.contains("bytes") && info(entry.collective).lengths == Lengths::pairwise) {
    fail(UNISONO_INVALID_SETTING, "{} has no size that all ranks know", info(entry.collective).name);
  }

  if (entry.memory != Placement::host && is_over_parts(entry.collective))
    fail(UNISONO_INVALID_SETTING, "{} always runs in host memory", info(entry.collective).name);

  const auto planned = algorithms_for(entry.collective);
  names.clear();
  for (const PlannedAlgorithm& algorithm : planned) names.push_back(algorithm.name);
  if (entry.memory == Placement::host && !is_unconfirmed(entry.collective)) names.emplace_back("shared_memory");
  if (entry.memory != Placement::host && is_basic(entry.collective)) names.emplace_back("shared_gpu");
  const size_t index = parse_name(fields.back(), names);
  entry.name = names[index];
  entry.algorithm = index < planned.size() ? &planned[index] : nullptr;
  return entry;
}

Tuning::Tuning(std::string_view text) {
  for (const std::string_view written : split(text, ";,\n")) {
    std::string entry = lowercase(written);
    std::erase_if(entry, [](char letter) { return letter == ' ' || letter == '\t'; });
    try {
      entries_.push_back(parse_entry(entry));
    } catch (const Error& error) {
      fail(error.status(), "UNISONO_TUNE: in {}: {}", quote(written), error.what());
    }
  }
}

const PlannedAlgorithm* Tuning::find(const Signature& signature, int ranks) const {
  for (const Entry& entry : entries_) {
    if (entry.collective == signature.collective && entry.memory == std::min(signature.placement, Placement::cuda) &&
        entry.ranks.has(ranks) && entry.bytes.has(message_bytes(signature, ranks))) {
      return entry.algorithm;
    }
  }
  return nullptr;
}

std::string Tuning::describe() const {
  const auto condition = [](const char* name, const Range& range) {
    if (range.most != Range().most) return fmt::format(":{}={}-{}", name, range.least, range.most);
    return range.least == 0 ? "" : fmt::format(":{}={}-", name, range.least);
  };
  std::string text = "UNISONO_TUNE=";
  for (const Entry& entry : entries_) {
    text +=
        fmt::format("{}{}{}{}:{};", info(entry.collective).name, condition("bytes", entry.bytes),
                    entry.memory == Placement::cuda ? ":memory=cuda" : "", condition("ranks", entry.ranks), entry.name);
  }
  return text;
}

}  // namespace unisono::impl
