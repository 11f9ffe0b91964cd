// Solves -laplace(u) = f on the unit square, with u = 0 on the border, by conjugate gradients. Each rank owns a strip
// of rows. The right-hand side comes from a known solution, against which the result is checked.
//
//   unisono run -n 4 -- unisono-poisson [--gpu] [--grid POINTS]

#include <charconv>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <string_view>
#include <unisono/unisono.hpp>

#include "strip.h"

namespace {

using std::numbers::pi;

double exact_solution(double x, double y) { return x * (1 - x) * std::exp(x) * std::sin(pi * y); }

double right_hand_side(double x, double y) {
  return (x * (3 + x) + pi * pi * x * (1 - x)) * std::exp(x) * std::sin(pi * y);
}

// The fourth derivatives of the solution stay below 44 and 43, and the five-point scheme's error below their sum times
// spacing^2 / 96.
double error_bound(double spacing) { return (44 + 43) / 96.0 * spacing * spacing; }

class Solver {
 public:
  Solver(unisono::Communicator& world, int points, bool on_gpu)
      : world_(world),
        spacing_(1.0 / (points + 1)),
        first_row_(points * world.rank() / world.size()),
        shape_{points * (world.rank() + 1) / world.size() - first_row_, points},
        strip_(on_gpu ? make_cuda_strip(shape_) : make_host_strip(shape_)),
        options_{.stream = strip_->stream()},
        solution_(strip_->allocate(shape_.with_halos())),
        edges_(strip_->allocate(2 * width() * world.size()), 2 * width() * world.size()) {}

  // Returns the number of iterations.
  int solve() {
    double* const residual = strip_->allocate(shape_.with_halos());
    double* const direction = strip_->allocate(shape_.with_halos());
    double* const product = strip_->allocate(shape_.with_halos());
    double* norm = strip_->allocate(1);
    double* next_norm = strip_->allocate(1);
    double* const curvature = strip_->allocate(1);

    const std::vector<double> load = sample(right_hand_side, spacing_ * spacing_);
    strip_->copy(residual + width(), load.data(), load.size());
    strip_->copy(direction + width(), load.data(), load.size());
    dot(residual, residual, norm);
    const double goal = 1e-20 * fetch(norm, 1)[0];

    constexpr int kIterationsPerLook = 16;  // Looking at the norm waits for the GPU.
    int iteration = 0;
    for (; iteration < 20 * shape_.width; ++iteration) {
      if (iteration % kIterationsPerLook == 0 && fetch(norm, 1)[0] <= goal) break;
      exchange_halos(direction);
      strip_->apply_laplacian(direction, product);
      dot(direction, product, curvature);
      strip_->add_scaled(solution_, solution_, +1, norm, curvature, direction);
      strip_->add_scaled(residual, residual, -1, norm, curvature, product);
      dot(residual, residual, next_norm);
      strip_->add_scaled(direction, residual, +1, next_norm, norm, direction);
      std::swap(norm, next_norm);
    }
    return iteration;
  }

  // NaN if the solution holds one.
  double largest_error() {
    const std::vector<double> found = fetch(solution_ + width(), shape_.inner());
    const std::vector<double> exact = sample(exact_solution, 1);
    double largest = 0;
    for (size_t i = 0; i < found.size() && !std::isnan(largest); ++i)
      largest = std::max(std::abs(found[i] - exact[i]), largest);
    return world_.all_reduce(largest, unisono::Op::max);
  }

  [[nodiscard]] double spacing() const { return spacing_; }

 private:
  [[nodiscard]] size_t width() const { return shape_.width; }

  std::vector<double> sample(double (*function)(double, double), double scale) const {
    std::vector<double> values;
    for (int row = first_row_; row < first_row_ + shape_.rows; ++row) {
      for (int column = 0; column < shape_.width; ++column) {
        values.push_back(scale * function((column + 1) * spacing_, (row + 1) * spacing_));
      }
    }
    return values;
  }

  std::vector<double> fetch(const double* from, size_t count) {
    std::vector<double> values(count);
    strip_->copy(values.data(), from, count);
    strip_->synchronize();
    world_.check();  // A stream also finishes when another rank has failed.
    return values;
  }

  void dot(const double* a, const double* b, double* result) {
    strip_->dot(a, b, result);
    world_.all_reduce(std::span(result, 1), unisono::Op::sum, options_);
  }

  // Every rank publishes its first and last row, and picks its neighbours' from the result.
  void exchange_halos(double* vector) {
    const std::span<double> mine = edges_.subspan(2 * width() * world_.rank(), 2 * width());
    strip_->copy(mine.data(), vector + width(), width());
    strip_->copy(mine.data() + width(), vector + shape_.inner(), width());
    world_.all_gather(mine, edges_, options_);
    if (world_.rank() > 0) strip_->copy(vector, mine.data() - width(), width());
    if (world_.rank() + 1 < world_.size())
      strip_->copy(vector + width() + shape_.inner(), mine.data() + mine.size(), width());
  }

  unisono::Communicator& world_;
  double spacing_;
  int first_row_;
  Shape shape_;
  std::unique_ptr<Strip> strip_;
  unisono::Options options_;
  double* solution_;
  std::span<double> edges_;
};

struct Arguments {
  int points = 256;
  bool on_gpu = false;
};

Arguments parse(std::span<char*> words, int ranks) {
  constexpr int kMostPoints = 32768;
  Arguments arguments;
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i] == std::string_view("--gpu")) {
      arguments.on_gpu = true;
    } else if (words[i] == std::string_view("--grid") && i + 1 < words.size()) {
      const std::string_view text = words[++i];
      arguments.points = 0;
      if (std::from_chars(text.begin(), text.end(), arguments.points).ptr != text.end()) arguments.points = 0;
    } else {
      throw std::runtime_error("usage: unisono-poisson [--gpu] [--grid POINTS]");
    }
  }
  if (arguments.points < ranks || arguments.points > kMostPoints) {
    throw std::runtime_error("--grid must be a number from the rank count to " + std::to_string(kMostPoints));
  }
  return arguments;
}

}  // namespace

int main(int argc, char** argv) try {
  unisono::Communicator world;
  const Arguments arguments = parse({argv, size_t(argc)}, world.size());
  Solver solver(world, arguments.points, arguments.on_gpu);
  const int iterations = solver.solve();
  const double error = solver.largest_error();
  const double bound = error_bound(solver.spacing());
  if (world.rank() == 0) {
    std::printf("%d x %d points, %d ranks, %s memory: %d iterations, largest error %.3e (bound %.3e): %s\n",
                arguments.points, arguments.points, world.size(), arguments.on_gpu ? "GPU" : "host", iterations, error,
                bound, error <= bound ? "right" : "WRONG");
  }
  world.close();
  return error <= bound ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
