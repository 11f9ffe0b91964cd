#pragma once

namespace unisono::dropin {

// A reference to a lambda, so that all entry points share the code of the rarer ways.
template <class... Parameters>
class Callback {
 public:
  template <class Lambda>
  Callback(const Lambda& lambda)  // NOLINT(*-explicit-*)
      : lambda_(&lambda), call_([](const void* self, Parameters... arguments) -> int {
          return (*static_cast<const Lambda*>(self))(arguments...);
        }) {}
  int operator()(Parameters... arguments) const { return call_(lambda_, arguments...); }

 private:
  const void* lambda_;
  int (*call_)(const void*, Parameters...);
};

}  // namespace unisono::dropin
