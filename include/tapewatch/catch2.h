// Optional: matchers for Catch2 2.13 and 3.
//
//   CHECK_THAT(model(x), tw::IsCloseTo(expected));
//   CHECK_THAT([](const auto& in) { return in[0].sin(); }, tw::PassesGradcheck({x}));
#pragma once

#if __has_include(<catch2/matchers/catch_matchers.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#define TAPEWATCH_MATCHER_BASE Catch::Matchers::MatcherBase
#else
#include <catch2/catch.hpp>
#define TAPEWATCH_MATCHER_BASE Catch::MatcherBase
#endif

#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "tapewatch/gradcheck.h"
#include "tapewatch/interop.h"

namespace tapewatch {

// Matches if the shapes are equal and |actual - expected| <= atol + rtol * |expected| for each element. NaN never
// matches. Devices and dtypes may differ. A failure names the worst element.
class IsCloseTo : public TAPEWATCH_MATCHER_BASE<Tensor> {
 public:
  explicit IsCloseTo(Tensor expected, double rtol = 1e-5, double atol = 1e-8)
      : expected_(std::move(expected)), rtol_(rtol), atol_(atol) {}

  bool match(const Tensor& actual) const override {
    problem_ = detail::difference_between(actual, expected_, rtol_, atol_);
    return problem_.empty();
  }
  std::string describe() const override {
    std::ostringstream text;
    text << "is close to the expected tensor, with rtol " << rtol_ << " and atol " << atol_;
    return problem_.empty() ? text.str() : text.str() + ": " + problem_;
  }

 private:
  Tensor expected_;
  double rtol_, atol_;
  mutable std::string problem_;
};

namespace detail {

template <auto kCheck>
class GradientMatcher : public TAPEWATCH_MATCHER_BASE<GradcheckFunction> {
 public:
  explicit GradientMatcher(std::vector<Tensor> inputs, GradcheckOptions options = {}, TAPEWATCH_SITE)
      : inputs_(std::move(inputs)), options_(options), site_(site) {}

  bool match(const GradcheckFunction& function) const override {
    result_ = kCheck(function, inputs_, options_, site_);
    return static_cast<bool>(result_);
  }
  std::string describe() const override { return "has the right gradients: " + result_.message; }

 private:
  std::vector<Tensor> inputs_;
  GradcheckOptions options_;
  CallSite site_;
  mutable GradcheckResult result_;
};

}  // namespace detail

// Matchers for a function. Construct them from its inputs and, optionally, GradcheckOptions.
using PassesGradcheck = detail::GradientMatcher<gradcheck>;
using PassesGradgradcheck = detail::GradientMatcher<gradgradcheck>;

}  // namespace tapewatch

#undef TAPEWATCH_MATCHER_BASE
