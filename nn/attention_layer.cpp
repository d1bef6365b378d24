// MultiheadAttention: linear maps around scaled_dot_product_attention.
#include "core/tensor_impl.h"
#include "nn/construction.h"
#include "nn/forward.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/init.h"
#include "tapewatch/layers.h"
#include "tapewatch/sequence_layers.h"

namespace tapewatch {

using namespace detail;

namespace {

// Joins the masks into one that is added to scores of shape [batch, heads, queries, keys]. Undefined if there is none.
Tensor joined_masks(const nn::AttentionMasks& masks, IntArrayRef scores, CallSite site) {
  const auto additive = [&](const Tensor& mask) {
    if (mask.dtype() != kBool && !mask.is_floating_point())
      fail("a mask must be bool or floating-point, got {}", mask.dtype());
    return mask.dtype() == kBool ? where(mask, -HUGE_VAL, 0.0, site) : mask;
  };
  Tensor padding = masks.key_padding_mask, pairs = masks.attn_mask;
  if (padding.defined()) {
    if (padding.sizes() != IntArrayRef{scores[0], scores[3]} && (scores[0] != 1 || padding.sizes() != scores.slice(3)))
      fail("key_padding_mask must have shape [{}, {}], got {}", scores[0], scores[3], padding.sizes());
    padding = additive(padding).view({scores[0], 1, 1, scores[3]}, site);
  }
  if (!pairs.defined()) return padding;
  if (pairs.sizes() != scores.slice(2) && pairs.sizes() != IntArrayRef{scores[0] * scores[1], scores[2], scores[3]})
    fail("attn_mask must have shape [{0}, {1}] or [{2}, {0}, {1}], got {3}", scores[2], scores[3],
         scores[0] * scores[1], pairs.sizes());
  pairs = pairs.dim() == 2 ? additive(pairs) : additive(pairs).reshape(scores, site);
  return padding.defined() ? pairs.add(padding, 1, site) : pairs;
}

}  // namespace

namespace nn {

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, MultiheadAttentionOptions options,
                                       CallSite site)
    : out_proj(embed_dim, embed_dim, {.bias = options.bias}, site), heads_(num_heads), options_(options) {
  const Construction construction("MultiheadAttention", site);
  if (num_heads < 1 || embed_dim % num_heads != 0) fail("{} heads do not divide {} features", num_heads, embed_dim);
  check_probability(options.dropout);
  const auto weight = [](int64_t out, int64_t in) {
    return init::xavier_uniform_(empty({out, in}, get_default_dtype())).requires_grad_();
  };
  const int64_t kdim = options.kdim != 0 ? options.kdim : embed_dim,
                vdim = options.vdim != 0 ? options.vdim : embed_dim;
  if (kdim == embed_dim && vdim == embed_dim) {
    in_proj_weight = weight(3 * embed_dim, embed_dim);
  } else {
    q_proj_weight = weight(embed_dim, embed_dim);
    k_proj_weight = weight(embed_dim, kdim);
    v_proj_weight = weight(embed_dim, vdim);
  }
  if (!options.bias) return;
  in_proj_bias = zeros({3 * embed_dim}, get_default_dtype()).requires_grad_();
  init::zeros_(out_proj.bias);
}

void MultiheadAttention::list(Members& members) {
  members.parameter("in_proj_weight", in_proj_weight).parameter("q_proj_weight", q_proj_weight);
  members.parameter("k_proj_weight", k_proj_weight).parameter("v_proj_weight", v_proj_weight);
  members.parameter("in_proj_bias", in_proj_bias).module("out_proj", out_proj);
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const AttentionMasks& masks, CallSite site) const {
  const OwnScope scope(*this, "MultiheadAttention");
  return AttentionHeads{in_proj_weight,      in_proj_bias,  q_proj_weight,
                        k_proj_weight,       v_proj_weight, out_proj.weight,
                        out_proj.bias,       heads_,        is_training() ? options_.dropout : 0,
                        options_.batch_first}
      .attend(query, key, value, masks, nullptr, site);
}

}  // namespace nn

Tensor detail::AttentionHeads::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const nn::AttentionMasks& masks, Tensor* weights, CallSite site) const {
  const Frame frame("MultiheadAttention", site);
  const int rank = checked(query, "the query").rank(), batch_dim = batch_first || rank == 2 ? 0 : 1;
  if ((rank != 2 && rank != 3) || checked(key, "the key").rank() != rank ||
      checked(value, "the value").rank() != rank ||
      (rank == 3 && (key.size(batch_dim) != query.size(batch_dim) || value.size(batch_dim) != query.size(batch_dim))))
    fail("needs three sequences of 2 dims, or of 3 with the same batch in dim {}, got shapes {}, {} and {}", batch_dim,
         query.sizes(), key.sizes(), value.sizes());
  if (key.sizes().slice(0, rank - 1) != value.sizes().slice(0, rank - 1))
    fail("the key and the value must have the same length, got shapes {} and {}", key.sizes(), value.sizes());
  const int64_t features = out_weight.size(1);
  // Projects an input, and gives it the shape [batch, heads, length, features / heads].
  const auto in_heads = [&](int64_t part, const Tensor& x, const Tensor& own_weight) {
    const auto part_of = [&](const Tensor& all) {
      return all.defined() ? all.narrow(0, part * features, features, site) : all;
    };
    const int64_t expected = own_weight.defined() ? own_weight.size(1) : features;
    if (x.size(-1) != expected)
      fail("the {} must have {} features, got shape {}", std::array{"query", "key", "value"}.at(part), expected,
           x.sizes());
    return linear(x, own_weight.defined() ? own_weight : part_of(in_proj_weight), part_of(in_proj_bias), site)
        .view({rank == 3 ? x.size(0) : 1, x.size(-2), count, features / count}, site)
        .permute({batch_dim, 2, 1 - batch_dim, 3}, site);
  };
  const Tensor q = in_heads(0, query, q_proj_weight), k = in_heads(1, key, k_proj_weight),
               v = in_heads(2, value, v_proj_weight);
  const Tensor mask = joined_masks(masks, {q.size(0), count, q.size(2), k.size(2)}, site);
  if (weights != nullptr) {
    const Tensor scores = q.mul(1 / std::sqrt(static_cast<double>(q.size(3))), site).matmul(k.mT(site), site);
    *weights = tapewatch::dropout((mask.defined() ? scores.add_(mask, 1, site) : scores).softmax(-1, {}, site), dropout,
                                  true, site);
  }
  const Tensor heard = weights != nullptr
                           ? weights->matmul(v, site)
                           : scaled_dot_product_attention(q, k, v, mask, dropout, masks.is_causal, {}, false, site);
  return linear(heard.permute({2 * batch_dim, 2 - 2 * batch_dim, 1, 3}, site).reshape(query.sizes(), site), out_weight,
                out_bias, site);
}

}  // namespace tapewatch
