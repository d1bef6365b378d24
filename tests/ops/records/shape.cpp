// Records of views, and of ops that copy, join or rearrange elements.
#include "tests/support/references.h"

namespace testing {
namespace {

// A case for an op that keeps the elements in row-major order, and gives the shape `sizes`.
Case keeps(const Index& from, const Op& run, const Index& sizes) {
  return {{{from}}, run, [=](const Arrays& x) { return Array{sizes, x[0].values}; }};
}

Record shape(const std::string& name, const std::vector<Case>& cases, const std::vector<ErrorCase>& errors) {
  return {name, cases, errors, kIntegersToo};
}

}  // namespace

Records shape_records() {
  using namespace tw::indexing;
  const Tensor m = tw::ones({2, 3}), number = tw::ones({});
  const Index box = {2, 3, 4};
  const int64_t huge = int64_t{1} << 40;
  const auto joined = [](const Arrays& x) {
    return Array::generate({2, 4}, [&](const Index& i) { return i[1] < 1 ? x[0].at(i) : x[2].at({i[0], i[1] - 1}); });
  };
  const auto stacked = [](const Arrays& x) {
    return Array::generate({2, 2, 3}, [&](const Index& i) { return x[i[1]].at({i[0], i[2]}); });
  };
  const auto padded = [](const Arrays& x) {
    return Array::generate({3, 4}, [&](const Index& i) {
      return i[0] > 0 && i[1] < 2 ? x[0].at({i[0] - 1, i[1] + 1}) : 7;
    });
  };
  const auto between_diagonals = [](int64_t low, int64_t high) -> Reference {
    return [=](const Arrays& x) {
      return Array::generate(
          x[0].sizes, [&](const Index& i) { return i[2] - i[1] >= low && i[2] - i[1] <= high ? x[0].at(i) : 0; });
    };
  };
  return {
      shape(
          "view",
          {keeps(box, RUN(x[0].view({2, 3, 2, -1})), {2, 3, 2, 2}),
           keeps({0, 3}, RUN(x[0].view({3, 0, 5})), {3, 0, 5})},
          {ERROR("use reshape()", m.t().view({6})), ERROR("shape [4, -1] does not fit the 6 elements", m.view({4, -1})),
           ERROR("only one size can be -1", m.view({-1, -1})), ERROR("overflows", m.view({huge, huge})),
           ERROR("could be any size", tw::ones({0}).view({0, -1}))}),
      shape("view_as", {keeps({6}, RUN(x[0].view_as(m)), {2, 3}), keeps({0}, RUN(x[0].view_as(x[0])), {0})},
            {ERROR("does not fit", m.view_as(number))}),
      shape("reshape",
            {keeps(box, RUN(tw::reshape(x[0], {4, 6})), {4, 6}), keeps({1}, RUN(x[0].reshape({})), {}),
             keeps({2, 0}, RUN(x[0].reshape({-1})), {0})},
            {ERROR("negative size", m.reshape({-2, -3})),
             ERROR("at most 8 dims", m.reshape({1, 1, 1, 1, 1, 1, 1, 2, 3}))}),
      shape("reshape_as", {keeps({3, 2}, RUN(x[0].reshape_as(m)), {2, 3}), keeps({0}, RUN(x[0].reshape_as(x[0])), {0})},
            {ERROR("does not fit", m.reshape_as(number))}),
      shape("flatten",
            {keeps(box, RUN(tw::flatten(x[0], 1)), {2, 12}), keeps({}, RUN(x[0].flatten()), {1}),
             keeps({2, 0, 3}, RUN(x[0].flatten(0, 1)), {0, 3})},
            {ERROR("comes after", m.flatten(1, 0))}),
      shape("squeeze",
            {keeps({1, 2, 1}, RUN(tw::squeeze(x[0])), {2}), keeps({1, 2, 1}, RUN(tw::squeeze(x[0], -1)), {1, 2}),
             keeps({1, 0, 1}, RUN(tw::squeeze(x[0], {0, 1})), {0, 1}), keeps({}, RUN(x[0].squeeze(0)), {})},
            {ERROR("dim 0 appears twice", m.squeeze({0, -2}))}),
      shape("unsqueeze",
            {keeps({2, 3}, RUN(tw::unsqueeze(x[0], 1)), {2, 1, 3}), keeps({0}, RUN(x[0].unsqueeze(-1)), {0, 1})},
            {ERROR("dim 3 is out of range; expected -3 to 2", m.unsqueeze(3))}),
      shape("permute",
            {picks(box, RUN(tw::permute(x[0], {2, 0, -2})), {4, 2, 3}, FROM(i[1], i[2], i[0])),
             keeps({0, 2}, RUN(x[0].permute({1, 0})), {2, 0})},
            {ERROR("must name each dim", m.permute({0})), ERROR("appears twice", m.permute({1, 1}))}),
      shape("transpose",
            {picks(box, RUN(tw::transpose(x[0], 0, -1)), {4, 3, 2}, FROM(i[2], i[1], i[0])),
             keeps({0, 2}, RUN(x[0].transpose(0, 1)), {2, 0})},
            {ERROR("dim -3 is out of range", m.transpose(0, -3))}),
      shape("t",
            {picks({2, 3}, RUN(tw::t(x[0])), {3, 2}, FROM(i[1], i[0])), keeps({0}, RUN(x[0].t()), {0}),
             keeps({}, RUN(x[0].t()), {})},
            {ERROR("at most 2 dims", m.unsqueeze(0).t())}),
      shape("expand",
            {picks({3, 1}, RUN(x[0].expand({2, -1, 4})), box, FROM(i[1], 0)),
             picks({1, 2}, RUN(x[0].expand({0, 2})), {0, 2}, FROM()), keeps({0, 1}, RUN(x[0].expand({0, 3})), {0, 3})},
            {ERROR("only sizes of 1 grow", m.expand({4, 3})), ERROR("negative size", m.expand({-1, 2, 3})),
             ERROR("overflows", number.expand({huge, huge}))}),
      shape("expand_as",
            {picks({3}, RUN(x[0].expand_as(m)), {2, 3}, FROM(i[1])), keeps({0}, RUN(x[0].expand_as(x[0])), {0})},
            {ERROR("cannot be expanded", m.expand_as(number))}),
      shape("diagonal",
            {picks(box, RUN(tw::diagonal(x[0], 1, 0, 2)), {3, 2}, FROM(i[1], i[0], i[1] + 1)),
             picks({4, 3}, RUN(x[0].diagonal(-2)), {2}, FROM(i[0] + 2, i[0])),
             picks({2, 2}, RUN(x[0].diagonal(INT64_MIN)), {0}, FROM()), keeps({0, 3}, RUN(x[0].diagonal()), {0})},
            {ERROR("two different dims", m.diagonal(0, 1, -1))}),
      shape("select",
            {picks(box, RUN(tw::select(x[0], 1, -1)), {2, 4}, FROM(i[0], 2, i[1])),
             picks(box, RUN(x[0][1][2][3]), {}, FROM(1, 2, 3)), keeps({2, 0}, RUN(x[0][1]), {0})},
            {ERROR("select: index 2 is out of range for dim 0 of size 2", m[2]), ERROR("index -4", m.select(1, -4)),
             ERROR("has no dims", number[0])}),
      shape("narrow",
            {picks(box, RUN(tw::narrow(x[0], 2, -3, 2)), {2, 3, 2}, FROM(i[0], i[1], i[2] + 1)),
             keeps({0}, RUN(x[0].narrow(0, 0, 0)), {0})},
            {ERROR("start 1 and length 2 are out of range", m.narrow(0, 1, 2)),
             ERROR("out of range", m.narrow(0, 1, INT64_MAX))}),
      shape("slice",
            {picks(box, RUN(tw::slice(x[0], 2, 1, 99, 2)), {2, 3, 2}, FROM(i[0], i[1], 1 + 2 * i[2])),
             picks({5}, RUN(x[0].slice(0, INT64_MIN, INT64_MAX, INT64_MAX)), {1}, FROM(0)),
             picks({5}, RUN(x[0].slice(0, 4, 2)), {0}, FROM()), keeps({0}, RUN(x[0].slice()), {0})},
            {ERROR("the step must be positive, got -1", m.slice(0, 0, 1, -1))}),
      shape(
          "index",
          {picks(box, RUN(x[0].index({-1, None, Ellipsis, Slice(1, None, 2)})), {1, 3, 2}, FROM(1, i[1], 1 + 2 * i[2])),
           picks(box, RUN(x[0].index({Slice(), 0, None})), {2, 1, 4}, FROM(i[0], 0, i[2])),
           keeps({0, 2}, RUN(x[0].index({"...", 1})), {0})},
          {ERROR("3 indices are too many", m.index({0, 0, 0})),
           ERROR("index 3 is out of range for dim 1", m.index({0, 3})),
           ERROR("only one Ellipsis", m.index({Ellipsis, Ellipsis}))}),
      shape("split",
            {picks({2, 5}, RUN(tw::split(x[0], 2, 1).back()), {2, 1}, FROM(i[0], 4)),
             picks({5}, RUN(tw::split(x[0], {1, 0, 4})[2]), {4}, FROM(i[0] + 1)),
             keeps({0}, RUN(x[0].split(0).at(0)), {0})},
            {ERROR("must add up to 2", m.split({1, 2})), ERROR("must be positive", m.split(0)),
             ERROR("not be negative", m.split({3, -1}))}),
      shape("chunk",
            {picks({5}, RUN(tw::chunk(x[0], 2)[1]), {2}, FROM(i[0] + 3)), keeps({0}, RUN(x[0].chunk(3).at(2)), {0})},
            {ERROR("must be positive", m.chunk(0)), ERROR("too many", tw::ones({0}).chunk(huge))}),
      shape("unbind",
            {picks({2, 3}, RUN(tw::stack(tw::unbind(x[0], 1))), {3, 2}, FROM(i[1], i[0])),
             keeps({2, 0}, RUN(x[0].unbind()[1]), {0})},
            {ERROR("has no dims", number.unbind())}),
      shape(
          "cat",
          {{{{{2, 1}}, {{0}}, {{2, 3}}}, RUN(tw::cat(x, -1)), joined},
           {{{{2, 1}}, {{2, 0}}, {{2, 3}}}, RUN(tw::cat(x, 1)), joined},
           picks({2}, RUN(tw::cat({x[0], x[0]})), {4}, FROM(i[0] % 2))},
          {ERROR("the list of tensors is empty", tw::cat({})), ERROR("tensor 1 has shape [3, 2]", tw::cat({m, m.t()})),
           ERROR("tensor 1 has shape []", tw::cat({m, number})), ERROR("use stack()", tw::cat({number, number}))}),
      shape("stack",
            {{{{{2, 3}}, {{2, 3}}}, RUN(tw::stack(x, 1)), stacked}, keeps({0}, RUN(tw::stack({x[0], x[0]})), {2, 0})},
            {ERROR("tensor 1 has shape [3, 2]", tw::stack({m, m.t()})),
             ERROR("dim 3 is out of range", tw::stack({m}, 3))}),
      shape("mT",
            {picks(box, RUN(x[0].mT()), {2, 4, 3}, FROM(i[0], i[2], i[1])), keeps({0, 2}, RUN(x[0].mT()), {2, 0})},
            {ERROR("out of range", m[0].mT())}),
      shape("repeat",
            {picks({2, 3}, RUN(x[0].repeat({2, 1, 2})), {2, 2, 6}, FROM(i[1], i[2] % 3)),
             keeps({2}, RUN(x[0].repeat(1)), {2}),
             picks({2}, RUN(x[0].repeat({1, 1, 1, 1, 1, 1, 2, 2})), {1, 1, 1, 1, 1, 1, 2, 4}, FROM(i[7] % 2)),
             keeps({0, 2}, RUN(x[0].repeat({3, 2})), {0, 4})},
            {ERROR("needs a count for each dim", m.repeat(2)), ERROR("must not be negative", m.repeat({1, -1})),
             ERROR("overflows", m.repeat({huge, huge}))}),
      shape("flip",
            {picks(box, RUN(tw::flip(x[0], {0, -1})), box, FROM(1 - i[0], i[1], 3 - i[2])),
             keeps({0, 2}, RUN(x[0].flip({0, 1})), {0, 2})},
            {ERROR("appears twice", m.flip({0, 0}))}),
      shape("constant_pad_nd",
            {{{{{2, 3}}}, RUN(tw::constant_pad_nd(x[0], {-1, 2, 1, 0}, 7)), padded},
             keeps({0, 2}, RUN(tw::constant_pad_nd(x[0], {1, 1})), {0, 4})},
            {ERROR("needs a pair of widths", tw::constant_pad_nd(m, {1})),
             ERROR("cut more than there is", tw::constant_pad_nd(m, {-2, -2}))}),
      shape("tril",
            {{{{box}}, RUN(tw::tril(x[0], -1)), between_diagonals(-9, -1), RUN(x[0].tril_(-1))},
             keeps({2, 2}, RUN(x[0].tril(INT64_MAX)), {2, 2}),
             keeps({0, 2}, RUN(x[0].tril()), {0, 2})},
            {ERROR("needs at least 2 dims", m[0].tril())}),
      shape("triu",
            {{{{box}}, RUN(tw::triu(x[0], 1)), between_diagonals(1, 9), RUN(x[0].triu_(1))},
             keeps({0, 2}, RUN(x[0].triu()), {0, 2})},
            {ERROR("needs at least 2 dims", number.triu())}),
      shape("clone", {keeps(box, RUN(tw::clone(x[0])), box), keeps({0}, RUN(x[0].clone()), {0})},
            {ERROR("undefined", Tensor().clone())}),
      shape("contiguous",
            {keeps({2, 3}, RUN(x[0].contiguous().view({6})), {6}), keeps({0}, RUN(x[0].contiguous()), {0})},
            {ERROR("undefined", Tensor().contiguous())}),
      shape("to",
            {keeps({2, 3}, RUN(x[0].to(tw::kCPU, tw::kFloat64).toType(tw::kF64).type_as(x[0])), {2, 3}),
             keeps({0}, RUN(x[0].cpu().to(x[0].device())), {0})},
            {ERROR("there is no device cuda:99", m.to(tw::Device(tw::kCUDA, 99))),
             ERROR("cannot set requires_grad", m.to(tw::requires_grad()))}),
  };
}

}  // namespace testing
