// Handles, dtypes, borrowed memory, devices and printing.
#include <cmath>
#include <sstream>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

std::string printed(const Tensor& tensor) {
  std::ostringstream text;
  text << tensor;
  return text.str();
}

}  // namespace

TEST_CASE("assignment rebinds a variable and writes through a temporary") {
  const Tensor x = tw::zeros({2, 2});
  Tensor row = x[0];
  row = tw::ones({2});
  CHECK(holds(x, {0, 0, 0, 0}));
  x[0] = row;
  x[1][1] = 5;
  x[1] += 1;
  x[0][0] = x[1][1];
  CHECK(holds(x, {6, 1, 1, 6}));
}

TEST_CASE("accessors describe the layout, and refuse what does not exist") {
  const Tensor x = tw::zeros({4, 6}, tw::kInt32).slice(1, 1, 6, 2).t();
  CHECK(x.sizes() == tw::IntArrayRef{3, 4});
  CHECK(x.strides() == tw::IntArrayRef{2, 6});
  CHECK(x.storage_offset() == 1);
  CHECK(x.size(-1) == 4);
  CHECK(x.element_size() == 4);
  CHECK_FALSE(x.is_contiguous());
  CHECK(FAILS("size: dim 2 is out of range", x.size(2)));
  CHECK(FAILS("holds int32, not float32", x.data_ptr<float>()));
  CHECK(FAILS("one element, got shape [3, 4]", x.item<int>()));
  CHECK(FAILS("sizes: the tensor is undefined", Tensor().sizes()));
  CHECK(FAILS("300 is outside the range of uint8", tw::tensor(300).item<uint8_t>()));
  CHECK(FAILS("nan is outside the range of int64", tw::tensor(NAN).item<int64_t>()));
  CHECK(tw::tensor(INT64_MAX - 1).item<int64_t>() == INT64_MAX - 1);
}

TEST_CASE("promotion follows libtorch") {
  const auto of = [](tw::ScalarType dtype) { return tw::ones({2}, dtype); };
  CHECK((of(tw::kUInt8) + of(tw::kInt32)).dtype() == tw::kInt32);
  CHECK((of(tw::kInt64) * of(tw::kFloat32)).dtype() == tw::kFloat32);
  CHECK((of(tw::kFloat32) + of(tw::kFloat64)[0]).dtype() == tw::kFloat32);
  CHECK((of(tw::kInt32) + of(tw::kFloat64)[0]).dtype() == tw::kFloat64);
  CHECK((of(tw::kInt32) + of(tw::kInt64)[0]).dtype() == tw::kInt32);
  CHECK((of(tw::kUInt8) + 1).dtype() == tw::kUInt8);
  CHECK((of(tw::kBool) + 1).dtype() == tw::kInt64);
  CHECK((of(tw::kInt64) + 0.5).dtype() == tw::kFloat32);
  CHECK((of(tw::kInt64) / of(tw::kInt64)).dtype() == tw::kFloat32);
  CHECK(of(tw::kBool).exp().dtype() == tw::kFloat32);
  CHECK(of(tw::kUInt8).sum().dtype() == tw::kInt64);
  CHECK(tw::cat({of(tw::kInt64), of(tw::kFloat32)}).dtype() == tw::kFloat32);
  CHECK(tw::tensor({1, 2}).dtype() == tw::kInt64);
  CHECK(tw::tensor({1., 2.}).dtype() == tw::kFloat32);
  CHECK(tw::full({1}, true).dtype() == tw::kBool);
}

TEST_CASE("uint8, bool and integer ops work on every instruction set") {
  on_each_instruction_set([] {
    const Tensor bytes = tw::arange(130, 200, tw::kUInt8), flags = tw::tensor({false, true, true});
    CHECK(matches(bytes + bytes, tw::arange(4, 144, 2)));
    CHECK(matches(bytes > 150, tw::arange(70) > 20));
    CHECK(holds(flags + flags, {0, 1, 1}));
    CHECK(holds(flags * tw::tensor({true, true, false}), {0, 1, 0}));
    CHECK(holds(tw::tensor({2, -1, 1, 3}).pow(tw::tensor({62, -3, -5, -1})), {0x1p62, -1, 1, 0}));
  });
}

TEST_CASE("a comparison does not wrap an out-of-range scalar to the tensor's dtype") {
  const Tensor bytes = tw::tensor({0, 44, 255}, tw::kUInt8);
  CHECK(holds(bytes < 300, {1, 1, 1}));
  CHECK(holds(bytes == -1, {0, 0, 0}));
  CHECK(holds(bytes == tw::tensor(300), {0, 0, 0}));
}

TEST_CASE("conversions are defined for every value") {
  const Tensor reals = tw::tensor({-1.9, 2.9, std::nan(""), 1e30, 0.0}, tw::kFloat64);
  CHECK(holds(reals.to(tw::kInt64), {-1, 2, 0, 0x1p63, 0}));
  CHECK(holds(reals.to(tw::kBool), {1, 1, 1, 1, 0}));
  CHECK(holds(tw::ones({1}) * UINT64_MAX, {0x1p64}));
  CHECK(holds(tw::arange(INT64_MAX - 2, INT64_MAX) - (INT64_MAX - 2), {0, 1}));
  CHECK(holds(tw::ones({2}).add_(tw::full({2}, 0.5, tw::kFloat64)), {1.5, 1.5}));
}

TEST_CASE("an in-place op reads an overlapping source as it was before the write") {
  const Tensor x = tw::arange(100);
  x.slice(0, 1) += x.slice(0, 0, -1);
  CHECK(matches(x.slice(0, 1), tw::arange(1, 199, 2)));
  const Tensor square = tw::arange(4).view({2, 2});
  CHECK(holds(square.copy_(square.t()), {0, 2, 1, 3}));
  std::vector<float> values = {1, 2, 3};
  tw::from_blob(values.data() + 1, {2}).add_(tw::from_blob(values.data(), {2}));
  CHECK(values == std::vector<float>{1, 3, 5});
}

TEST_CASE("from_blob shares the memory, and calls the deleter after the last use") {
  std::vector<double> values = {1, 2, 3, 4, 5, 6};
  int deleted = 0;
  Tensor loss;
  const Tensor w = leaf({1, 1});
  {
    const Tensor x = tw::from_blob(
        values.data(), {2}, {3}, [&](void* data) { deleted += data == values.data() ? 1 : 100; }, tw::kFloat64);
    CHECK(x.data_ptr<double>() == values.data());
    x.mul_(2);
    loss = (x * w).sum();
    CHECK(deleted == 0);
  }
  CHECK(values == std::vector<double>{2, 2, 3, 8, 5, 6});
  CHECK(deleted == 1);  // the graph has a copy
  loss.backward();
  CHECK(holds(w.grad(), {2, 8}));

  CHECK(FAILS("the pointer is null", tw::from_blob(nullptr, {2})));
  CHECK(FAILS("must not be negative", tw::from_blob(values.data(), {2}, {-1})));
  CHECK(FAILS("differ in length", tw::from_blob(values.data(), {2, 2}, {1})));
  CHECK(FAILS("overflows", tw::from_blob(values.data(), {4}, {INT64_MAX / 2})));
  CHECK(FAILS("not aligned", tw::from_blob(reinterpret_cast<char*>(values.data()) + 1, {1})));
  CHECK(FAILS("share memory", tw::from_blob(values.data(), {2, 2}, {1, 1}, tw::kFloat64).zero_()));
}

TEST_CASE("masks combine in place") {
  const Tensor mask = tw::tensor({true, true, false, false});
  mask &= tw::tensor({true, false, true, false});
  CHECK(holds(mask |= tw::tensor({false, false, false, true}), {1, 0, 0, 1}));
  CHECK(FAILS("needs bool tensors", mask &= tw::ones({4})));
}

TEST_CASE("device names are parsed and printed") {
  CHECK(tw::Device("cuda:1") == tw::Device(tw::kCUDA, 1));
  CHECK(tw::Device("cpu").str() == "cpu");
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x", ""}) CHECK(FAILS("is not a device", tw::Device(name)));
}

TEST_CASE("tensors print as aligned lists") {
  CHECK(printed(leaf({1, -20.5, NAN, 0}, {2, 2})) ==
        "[[  1.0000, -20.5000],\n [     nan,   0.0000]]\nfloat64 [2, 2] on cpu, requires grad");
  CHECK(printed(tw::tensor({1e-8, 1.})) == "[1.0000e-08, 1.0000e+00]\nfloat32 [2] on cpu");
  CHECK(printed(tw::arange(2000)) == "[   0,    1,    2, ..., 1997, 1998, 1999]\nint64 [2000] on cpu");
  CHECK(printed(tw::tensor(true)) == "true\nbool [] on cpu");
  CHECK(printed(tw::ones({0, 3})) == "[]\nfloat32 [0, 3] on cpu");
  CHECK(printed(tw::ones({}).expand(Index(8, 6))).size() < 20000);
  CHECK(printed(Tensor()) == "undefined tensor");
  CHECK(printed(tw::ones({}).expand({1 << 20, 1 << 20})).size() < 500);
}
