// The record of scaled_dot_product_attention. tests/ops/attention_test.cpp has the sizes that need several blocks.
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

struct AttentionOptions {
  bool is_causal = false;
  double scale = 0.5;
  int64_t group = 1;  // the query heads that share a key head
};

// The inputs are the query, the key, the value and perhaps a mask.
Case attends(const std::vector<Sample>& inputs, const Index& sizes, AttentionOptions options = {}) {
  const Op run = RUN(tw::scaled_dot_product_attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : Tensor(), 0,
                                                      options.is_causal, options.scale, options.group > 1));
  return {inputs, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& at) {
              const auto element = [&](size_t input, int64_t row, int64_t column) {
                Index i = at;
                if (options.group > 1 && (input == 1 || input == 2)) i[i.size() - 3] /= options.group;
                i[i.size() - 2] = row;
                i.back() = column;
                return x[input].at(i);
              };
              const int64_t query = at[at.size() - 2];
              double total = 0, weights = 0;
              for (int64_t key = 0; key < x[1].sizes.end()[-2] && (!options.is_causal || key <= query); ++key) {
                double score = 0;
                for (int64_t k = 0; k < x[0].sizes.back(); ++k)
                  score += element(0, query, k) * element(1, key, k) * options.scale;
                const double mask = x.size() < 4        ? 1
                                    : inputs[3].is_mask ? element(3, query, key)
                                                        : std::exp(element(3, query, key));
                weights += mask * std::exp(score);
                total += mask * std::exp(score) * element(2, key, at.back());
              }
              return weights > 0 ? total / weights : 0;
            });
          }};
}

}  // namespace

Records attention_records() {
  const Tensor m = tw::ones({2, 3}), heads = tw::ones({3, 2, 3});
  return {{"scaled_dot_product_attention",
           {attends({{{2, 2, 3}}, {{2, 4, 3}}, {{2, 4, 2}}}, {2, 2, 2}),
            attends({{{4, 2}}, {{3, 2}}, {{3, 1}}}, {4, 1}, {.is_causal = true}),
            attends({{{2, 4, 2}}, {{2, 2}}, {{1, 2, 3}}, {.sizes = {2, 4, 2}, .is_mask = true}}, {2, 4, 3}),
            attends({{{2, 2}}, {{2, 3, 2}}, {{2, 3, 2}}, {{3}}}, {2, 2, 2}, {.is_causal = true, .scale = -1}),
            attends({{{4, 1, 2}}, {{2, 3, 2}}, {{2, 3, 1}}}, {4, 1, 1}, {.group = 2}),
            attends({{{2, 2}}, {{0, 2}}, {{0, 3}}}, {2, 3}), attends({{{0, 2}}, {{3, 2}}, {{3, 3}}}, {0, 3})},
           {ERROR("got shapes [2, 3], [3, 2] and [2, 3]", tw::scaled_dot_product_attention(m, m.t(), m)),
            ERROR("a mask of shape [2, 3] does not broadcast to the scores' shape [2, 2]",
                  tw::scaled_dot_product_attention(m, m, m, m)),
            ERROR("must be from 0 to 1", tw::scaled_dot_product_attention(m, m, m, {}, 2)),
            ERROR("must divide that of the query",
                  tw::scaled_dot_product_attention(heads, heads.slice(0, 1), heads, {}, 0, false, {}, true))}}};
}

}  // namespace testing
