// Scaled dot product attention. Only a block of the scores exists at a time, and backward computes it again.
#include <cmath>
#include <numeric>

#include "core/backend/raw.h"
#include "ops/expanded.h"
#include "ops/operands.h"
#include "ops/recompute.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/layers.h"

namespace tapewatch {

using namespace detail;

namespace {

// The operands are the scaled queries from `first_row` on, the keys, the values and the mask.
Tensor composed_attention(TensorList in, int64_t first_row, bool is_causal, double dropout_p) {
  const int64_t end_row = first_row + in[0].size(-2),
                seen = is_causal ? std::min(end_row, in[1].size(-2)) : in[1].size(-2);
  const Tensor scores = in[0].matmul(in[1].narrow(-2, 0, seen).mT());
  const Tensor mask = in[3].defined() && seen > 0 ? in[3].slice(-1, 0, seen) : in[3];
  if (mask.defined()) mask.dtype() == kBool ? scores.masked_fill_(~mask, -HUGE_VAL) : scores.add_(mask);
  if (is_causal)
    scores.masked_fill_(arange(seen, scores.device()) > arange(first_row, end_row, scores.device()).unsqueeze(1),
                        -HUGE_VAL);
  Tensor weights = scores.softmax(-1);
  if (mask.defined() && seen > 0) weights = weights.masked_fill(scores.detach().amax(-1, true) == -HUGE_VAL, 0);
  return dropout(weights, dropout_p, true).matmul(in[2].narrow(-2, 0, seen));
}

// `out` and `statistics` are as in AttentionCall, and the keys' and values' rows are contiguous.
AttentionCall attention_call(TensorList in, const Tensor& out, const Tensor& statistics, bool is_causal) {
  const int64_t queries = in[0].size(-2), keys = in[1].size(-2);
  const auto layout_of = [&](const Tensor& x, int64_t rows, int64_t columns) {
    const Dims sizes = with_matrices(batch_of(out), rows, columns);
    return x.defined() ? Layout{sizes, broadcast_strides(impl(x).layout, sizes), 0} : Layout();
  };
  return {out.dtype(),
          numel_of(batch_of(out)),
          queries,
          keys,
          in[0].size(-1),
          out.size(-1),
          is_causal,
          in[3].defined() && in[3].dtype() == kBool,
          buffer_of(in[0]),
          buffer_of(in[1]),
          buffer_of(in[2]),
          buffer_of(in[3]),
          layout_of(in[1], keys, in[1].size(-1)),
          layout_of(in[2], keys, in[2].size(-1)),
          layout_of(in[3], queries, keys),
          buffer_of(out),
          buffer_of(statistics)};
}

void fused_attention_backward(BackwardContext& pass, bool is_causal) {
  constexpr int64_t kLeastTasks = 8, kKeysPerSplit = 512;
  const Tensor in[] = {pass.saved(0), pass.saved(1), pass.saved(2), pass.saved(3)}, out = pass.saved(4),
               g = raw::contiguous(pass.grad());
  AttentionCall call = attention_call(in, out, pass.saved(5), is_causal);
  call.splits = std::min(ceil_div(kLeastTasks, call.batch), ceil_div(call.keys, kKeysPerSplit));
  const Tensor gradients[] = {out.new_empty({call.splits, in[0].numel()}),
                              out.new_empty(with_matrices(batch_of(out), call.keys, call.depth)),
                              out.new_empty(with_matrices(batch_of(out), call.keys, call.width))};
  call.gradient = buffer_of(g);
  std::tie(call.grad_q, call.grad_k, call.grad_v) =
      std::tuple(buffer_of(gradients[0]), buffer_of(gradients[1]), buffer_of(gradients[2]));
  launch(impl(out).backend(), call);
  for (size_t i = 0; i < 3; ++i) {
    if (pass.needs(i)) pass.set(i, i > 0 ? gradients[i] : gradients[0].sum_to_size(in[0].numel()).view(in[0].sizes()));
  }
}

Tensor fused_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, bool is_causal) {
  const auto new_rows = [&](int64_t length) {
    return allocate(impl(q).backend(), q.dtype(), with_matrices(batch_of(q), q.size(-2), length));
  };
  Tensor out = new_rows(v.size(-1));
  const Tensor statistics = new_rows(2);
  launch(impl(q).backend(), attention_call({q, k, v, mask}, out, statistics, is_causal));
  if (!records(q, k, v)) return out;
  record(out, {&q, &k, &v, &mask}, {&q, &k, &v, &mask, &out, &statistics}, [is_causal](BackwardContext& pass) {
    if (!tape.recording) return fused_attention_backward(pass, is_causal);
    pass.saved(4);  // so that a write to the result is refused at every order
    differentiate_again(pass, 4, [&](TensorList in) { return composed_attention(in, 0, is_causal, 0); });
  });
  return out;
}

// The queries are scaled and have the whole batch, and all operands have the same rank.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, bool is_causal,
                 double dropout_p) {
  // Samples or heads that share their keys and values count as more queries of one, which spares them a gradient each.
  const bool treats_rows_alike =
      !is_causal && (!mask.defined() || (mask.size(-2) == 1 && broadcasts_to(batch_of(mask), batch_of(k))));
  if (treats_rows_alike && batch_of(k) == batch_of(v) && numel_of(batch_of(k)) < numel_of(batch_of(q))) {
    return with_batch_folded(k, q, batch_of(q), -2, [&](const Tensor& keys, const Tensor& queries) {
      const auto like_keys = [&](const Tensor& x) {
        return x.expand(with_matrices(batch_of(k), x.size(-2), x.size(-1)))
            .view(with_matrices(batch_of(keys), x.size(-2), x.size(-1)));
      };
      return attention(queries, keys, like_keys(v), mask.defined() ? like_keys(mask) : mask, false, dropout_p);
    });
  }
  if (impl(q).backend().supports_fused_attention() && dropout_p == 0 && !records(mask) && q.numel() > 0 &&
      v.numel() > 0)
    return fused_attention(q.contiguous(), k.stride(-1) == 1 ? k : k.clone(), v.stride(-1) == 1 ? v : v.clone(), mask,
                           is_causal);
  return in_blocks({q, k.unsqueeze(-3), v.unsqueeze(-3), mask}, q.sizes().slice(0, q.dim() - 1), k.size(-2),
                   [=](TensorList in, int64_t first_row) {
                     return composed_attention({in[0], in[1].squeeze(-3), in[2].squeeze(-3), in[3]}, first_row,
                                               is_causal, dropout_p);
                   });
}

// The number of query heads that share each head of x.
int64_t heads_sharing(const Tensor& x, const Tensor& query) {
  if (x.dim() < 3 || query.dim() < 3 || x.size(-3) == 0 || query.size(-3) % x.size(-3) != 0)
    fail("with enable_gqa, dim -3 of shape {} must divide that of the query {}", x.sizes(), query.sizes());
  return query.size(-3) / x.size(-3);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const std::optional<Tensor>& mask, double dropout_p, bool is_causal,
                                    std::optional<double> scale, bool enable_gqa, CallSite site) {
  const OpCall call("scaled_dot_product_attention", site, query, key, TensorList(value), mask);
  check_floating(query);
  if (query.dim() < 2 || checked(key, "the key").rank() < 2 || checked(value, "the value").rank() < 2 ||
      key.size(-1) != query.size(-1) || key.size(-2) != value.size(-2))
    fail("needs a query [..., L, E], a key [..., S, E] and a value [..., S, Ev], got shapes {}, {} and {}",
         query.sizes(), key.sizes(), value.sizes());
  Tensor q = query, k = key, v = value, m = mask.value_or(Tensor());
  unify_operands({&q, &k, &v});
  // Each group of query heads becomes a dim of its own, along which the key and the value broadcast.
  const int64_t group = enable_gqa ? std::max<int64_t>(std::gcd(heads_sharing(k, q), heads_sharing(v, q)), 1) : 1;
  const auto batch_for = [&](Tensor& x) {
    if (!enable_gqa) return Dims(batch_of(x));
    if (heads_sharing(x, q) != group) x = x.repeat_interleave(heads_sharing(x, q) / group, -3);
    return with_size(batch_of(x), impl(x).rank() - 3, q.size(-3));
  };
  const Dims batch = broadcast_sizes(broadcast_sizes(batch_of(q), batch_for(k)), batch_for(v)),
             scores = with_matrices(batch, q.size(-2), k.size(-2));
  if (m.defined()) {
    if (m.dtype() != kBool && !m.is_floating_point())
      fail("the mask must be bool or floating-point, got {}", m.dtype());
    if (!broadcasts_to(m.sizes(), scores))
      fail("a mask of shape {} does not broadcast to the scores' shape {}", m.sizes(), scores);
    check_same_device(impl(q), impl(m));
    if (m.dtype() != kBool) m = m.to(q.dtype());
  }
  q = q.expand(with_matrices(batch, q.size(-2), q.size(-1))) *
      scale.value_or(1 / std::sqrt(static_cast<double>(q.size(-1))));
  const auto arranged = [&](const Tensor& x) {
    if (!x.defined()) return x;
    const Dims sizes = with_rank(x.sizes(), scores.size());
    if (group == 1) return x.view(sizes);
    const int heads = sizes.size() - 3;
    const int64_t members = sizes[heads] == scores[heads] ? group : 1;
    Dims split = with_size(IntArrayRef(sizes).slice(0, heads + 1), heads, sizes[heads] / members);
    split.push_back(members);
    return x.view(with_matrices(split, sizes[heads + 1], sizes[heads + 2]));
  };
  const Tensor result = attention(arranged(q), arranged(k), arranged(v), arranged(m), is_causal, dropout_p);
  return group == 1 ? result : result.flatten(-4, -3).clone();
}

}  // namespace tapewatch
