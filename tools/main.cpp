// The `unisono` command.

#include <fmt/core.h>
#include <unistd.h>
#include <unisono/unisono.hpp>

#include <CLI/CLI.hpp>

#include "bench/command.h"
#include "doctor.h"
#include "launcher.h"
#include "plan.h"

namespace unisono::tools {
namespace {

constexpr int kBadUsage = 2;

int run_program(const LaunchOptions& options, std::vector<std::string> words) {
  if (!words.empty() && words.front() == "--") words.erase(words.begin());
  if (words.empty()) throw CLI::RequiredError("A program to run");
  std::vector<char*> arguments(words.size() + 1);
  std::transform(words.begin(), words.end(), arguments.begin(), [](std::string& word) { return word.data(); });
  return launch(options, [&](int rank) {
    execvp(arguments.front(), arguments.data());
    const int error = errno;
    if (rank == 0)
      fmt::print(stderr, "unisono: cannot run {}: {}\n", words.front(), std::system_category().message(error));
    return error == ENOENT ? 127 : 126;  // As a shell does.
  });
}

// CLI11 reads a leading zero as octal, and scripts pad their numbers.
void read_integers_as_decimal(CLI::App& command) {
  const auto without_padding = [](std::string text) {
    const size_t first = std::min(text.find_first_not_of(" \t+-"), text.size());
    while (text[first] == '0' && text[first + 1] >= '0' && text[first + 1] <= '9') text.erase(first, 1);
    return text;
  };
  for (CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();
    if (type.starts_with("INT") || type.starts_with("UINT")) option->transform(without_padding);
  }
}

int print_info() {
  const char* text = "";
  const unisono_status status = unisono_info(&text);
  fmt::print("{}", text);
  std::fflush(stdout);
  check(status);
  return 0;
}

int run_command(std::span<char*> arguments) {
  CLI::App app("Collective operations on host and CUDA memory.", "unisono");
  app.set_version_flag("--version", unisono_version());
  app.require_subcommand(1);

  LaunchOptions launch_options;
  CLI::App* run = app.add_subcommand("run", "Start the ranks of a job on this host");
  run->add_option("-n,--ranks", launch_options.ranks, "How many ranks")
      ->required()
      ->check(CLI::Range(1, kMostLocalRanks));
  run->add_flag("!--no-bind", launch_options.bind, "Do not give each rank its own cores");
  run->add_flag("--keep-going", launch_options.keep_going, "Let the other ranks go on when one fails");
  run->add_option("--replace", launch_options.replacements,
                  "Keep going, and start up to this many failed ranks again, to join the running job")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()));
  run->prefix_command()->footer("Example: unisono run -n 4 -- ./program argument");

  BenchCommand bench(*app.add_subcommand("bench", "Time collectives and messages, and check their results"));
  const CLI::App* doctor = app.add_subcommand("doctor", "Try each path between the ranks, and say what to change");
  CLI::App* plan = app.add_subcommand("plan", "Show the path, the algorithm and the predicted time of a call");
  PlanCommand planning(*plan);
  const CLI::App* info = app.add_subcommand("info", "Show what was found on this host, and every setting");
  for (CLI::App* command : app.get_subcommands({})) read_integers_as_decimal(*command);

  try {
    // Whatever follows "--" is the program's, and is kept from the parser.
    const auto program = std::find(arguments.begin(), arguments.end(), std::string_view("--"));
    app.parse(int(program - arguments.begin()), arguments.data());
    if (doctor->parsed()) return run_doctor();
    if (plan->parsed()) return planning.run();
    if (!run->parsed()) return info->parsed() ? print_info() : bench.run();
    std::vector<std::string> words = run->remaining();
    if (!words.empty() && words.front().starts_with('-')) throw CLI::ExtrasError({words.front()});
    words.insert(words.end(), program, arguments.end());
    return run_program(launch_options, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
}

}  // namespace
}  // namespace unisono::tools

int main(int argc, char** argv) {
  try {
    return unisono::tools::run_command({argv, size_t(argc)});
  } catch (const std::exception& error) {
    dprintf(STDERR_FILENO, "%s\n", error.what());  // In one write, so that the ranks' lines stay apart.
    return EXIT_FAILURE;
  }
}
