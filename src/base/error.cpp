#include "base/error.h"

#include <new>
#include <system_error>

namespace unisono::impl {

void throw_formatted(unisono_status status, fmt::string_view format, fmt::format_args args) {
  throw Error(status, fmt::vformat(format, args));
}

std::string system_message(int code) { return std::system_category().message(code); }

void fail_system(std::string_view action, int code) {
  fail(code == ENOMEM ? UNISONO_OUT_OF_MEMORY : UNISONO_SYSTEM_ERROR, "cannot {}: {}{}", action, system_message(code),
       code == EMFILE || code == ENFILE ? " (raise the limit with ulimit -n)" : "");
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {UNISONO_OUT_OF_MEMORY, "out of host memory"};
  } catch (const std::system_error& error) {
    return {UNISONO_SYSTEM_ERROR, error.what()};
  } catch (const std::exception& error) {
    return {UNISONO_INTERNAL_ERROR, error.what()};
  } catch (...) {
    return {UNISONO_INTERNAL_ERROR, "an exception of unknown type"};
  }
}

}  // namespace unisono::impl
