// Records of einsum, and of the products and traces that it can also express.
#include <map>
#include <string>

#include "tests/support/references.h"

namespace testing {
namespace {

// Sums over all values of all labels. `terms` has the operands' labels, without an ellipsis, and then the result's.
Array contracted(const Arrays& x, const std::vector<std::string>& terms) {
  std::map<char, int64_t> size_of;
  for (size_t i = 0; i < x.size(); ++i) {
    for (size_t d = 0; d < terms[i].size(); ++d) {
      if (int64_t& size = size_of.try_emplace(terms[i][d], 1).first->second; size == 1) size = x[i].sizes[d];
    }
  }
  std::string all = terms.back();
  Index sizes, summed;
  for (const char label : all) sizes.push_back(size_of[label]);
  for (const auto& [label, size] : size_of) {
    if (all.find(label) == std::string::npos) all += label, summed.push_back(size);
  }
  return Array::generate(sizes, [&](const Index& outer) {
    double total = 0;
    for_each_index(summed, [&](const Index& inner) {
      double product = 1;
      for (size_t i = 0; i < x.size(); ++i) {
        Index at;
        for (const char label : terms[i])
          at.push_back(all.find(label) < outer.size() ? outer[all.find(label)] : inner[all.find(label) - outer.size()]);
        product *= x[i].at(at);
      }
      total += product;
    });
    return total;
  });
}

Case contracts(const char* equation, const std::vector<Sample>& inputs, const std::vector<std::string>& terms) {
  return {inputs, RUN(tw::einsum(equation, x).to(x[0].dtype())), [=](const Arrays& x) { return contracted(x, terms); }};
}

// 2 * x[0] - 3 * x[1] @ x[2]
Case adds_product(const std::vector<Sample>& inputs, const Op& run, const std::vector<std::string>& terms) {
  return {
      inputs, run, [=](const Arrays& x) {
        return broadcast([](const Values& v) { return 2 * v[0] - 3 * v[1]; })({x[0], contracted({x[1], x[2]}, terms)});
      }};
}

Case traces(const Index& sizes) {
  return {{{sizes}}, RUN(tw::trace(x[0]).to(x[0].dtype())), [=](const Arrays& x) { return contracted(x, {"ii", ""}); }};
}

}  // namespace

Records einsum_records() {
  const Tensor m = tw::ones({2, 3});
  const Op addmm = RUN(tw::addmm(x[0], x[1], x[2], 2, -3)), baddbmm = RUN(tw::baddbmm(x[0], x[1], x[2], 2, -3));
  return {
      {"einsum",
       {contracts("bij, bkj -> bki", {{{2, 2, 3}}, {{2, 4, 3}}}, {"bij", "bkj", "bki"}),
        contracts("iji", {{{2, 3, 2}}}, {"iji", "j"}), contracts("ji", {{{2, 3}}}, {"ji", "ij"}),
        contracts("...i,...i->...", {{{2, 1, 3}}, {{4, 3}}}, {"abi", "bi", "ab"}),
        contracts("ab,ab->b", {{{3, 2}}, {{1, 2}}}, {"ab", "ab", "b"}),
        contracts("bi,oij,bj->bo", {{{2, 3}}, {{2, 3, 2}}, {{2, 2}}}, {"bi", "oij", "bj", "bo"}),
        contracts("j,,A", {{{2}}, {{}}, {{3}}}, {"j", "", "A", "Aj"}),
        contracts("ij,jk", {{{2, 0}}, {{0, 3}}}, {"ij", "jk", "ik"})},
       {ERROR(R"("ij,jk" has 2 terms, but there are 1 operands)", tw::einsum("ij,jk", {m})),
        ERROR(R"(the labels "ijk" do not fit an operand of 2 dims)", tw::einsum("ijk", {m})),
        ERROR(R"(only letters and one "...", got "i\x1b")", tw::einsum("i\x1b", {m})),
        ERROR("only letters", tw::einsum("......", {m})), ERROR("only letters", tw::einsum("ij->i->j", {m})),
        ERROR("the dims that j stands for have the sizes 3 and 2", tw::einsum("ij,jk", {m, m})),
        ERROR("the sizes 2 and 3", tw::einsum("ii", {m})), ERROR("the label i twice", tw::einsum("ij->ii", {m})),
        ERROR("the label k, which no operand has", tw::einsum("ij->k", {m})), ERROR("0 operands", tw::einsum("", {}))},
       kIntegersToo},
      {"addmm",
       {adds_product({{{4}}, {{2, 3}}, {{3, 4}}}, addmm, {"ij", "jk", "ik"}),
        adds_product({{{2, 1}}, {{2, 0}}, {{0, 3}}}, addmm, {"ij", "jk", "ik"})},
       {ERROR("shape [2, 3] does not broadcast to the product's shape [2, 2]", m.addmm(m, m.t()))},
       kIntegersToo},
      {"baddbmm",
       {adds_product({{{2, 1, 2}}, {{2, 1, 3}}, {{2, 3, 2}}}, baddbmm, {"bij", "bjk", "bik"}),
        adds_product({{{}}, {{0, 1, 2}}, {{0, 2, 1}}}, baddbmm, {"bij", "bjk", "bik"})},
       {ERROR("needs two tensors of 3 dims", m.baddbmm(m, m.t()))},
       kIntegersToo},
      {"trace", {traces({3, 3}), traces({0, 0})}, {ERROR("needs a matrix, got shape [3]", m[0].trace())}, kIntegersToo},
  };
}

}  // namespace testing
