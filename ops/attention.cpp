// Scaled dot product attention. Only a block of the scores exists at a time, and backward computes it again.
#include <array>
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

// The operands are the scaled queries from `first_row` on, the keys, the values and the mask. None is narrow.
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

// `out` and `statistics` are as in AttentionCall, or undefined. The queries have the whole batch.
AttentionCall attention_call(TensorList in, const Tensor& out, const Tensor& statistics, bool is_causal) {
  const int64_t queries = in[0].size(-2), keys = in[1].size(-2);
  const auto layout_of = [&](const Tensor& x, int64_t rows, int64_t columns) {
    const Dims sizes = with_matrices(batch_of(in[0]), rows, columns);
    return x.defined() ? Layout{sizes, broadcast_strides(impl(x).layout, sizes), 0} : Layout();
  };
  return {in[0].dtype(),
          numel_of(batch_of(in[0])),
          queries,
          keys,
          in[0].size(-1),
          in[2].size(-1),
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
  const Tensor in[] = {pass.saved(0), pass.saved(1), pass.saved(2), pass.saved(3)}, out = pass.saved(4),
               g = raw::contiguous(pass.grad());
  AttentionCall call = attention_call(in, out, pass.saved(5), is_causal);
  // Each split has a grad_q of its own, so a batch gets many tasks only if that takes few splits.
  constexpr int64_t kLeastTasks = 8, kWantedTasks = 64, kFewSplits = 3, kKeysPerSplit = 192;
  call.splits = std::max(ceil_div(kLeastTasks, call.batch), std::min(ceil_div(kWantedTasks, call.batch), kFewSplits));
  call.splits = std::min(call.splits, ceil_div(call.keys, kKeysPerSplit));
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

// The operands in float32, with the queries scaled.
std::array<Tensor, 4> wide_operands(TensorList in, double scale) {
  return {in[0].to(kFloat32) * scale, in_compute_type(in[1]), in_compute_type(in[2]), in_compute_type(in[3])};
}

// Narrow operands are saved as they are, and widened again in backward.
Tensor attention_in_blocks(TensorList in, bool is_causal, double dropout_p, double scale) {
  const bool is_wide = !is_narrow(in[0].dtype());
  return in_blocks({is_wide ? in[0] * scale : in[0], in[1].unsqueeze(-3), in[2].unsqueeze(-3), in[3]},
                   in[0].sizes().slice(0, in[0].dim() - 1), in[1].size(-2), [=](TensorList part, int64_t first_row) {
                     const std::array block = {part[0], part[1].squeeze(-3), part[2].squeeze(-3), part[3]};
                     return composed_attention(is_wide ? block : wide_operands(block, scale), first_row, is_causal,
                                               dropout_p)
                         .to(part[0].dtype());
                   });
}

// Contiguous, and aligned to 16 bytes.
Tensor packed(const Tensor& x) {
  return x.is_contiguous() && impl(x).layout.offset % 8 == 0 && !impl(x).storage->is_shared() ? x
         : x.is_contiguous()                                                                  ? x.clone()
                                                                                              : x.contiguous();
}

// The operands are narrow and packed, and each has the whole batch.
Tensor narrow_fused_attention(const Tensor& q, const Tensor& k, const Tensor& v, bool is_causal, double scale) {
  Backend& backend = impl(q).backend();
  Tensor out = allocate(backend, q.dtype(), with_matrices(batch_of(q), q.size(-2), v.size(-1)));
  const Tensor statistics = allocate(backend, kFloat32, {q.numel() / q.size(-1)});
  AttentionCall forward = attention_call({q, k, v, {}}, out, statistics, is_causal);
  forward.scale = scale;
  launch(backend, forward);
  note_algorithm("cudnn");
  if (!records(q, k, v)) return out;
  record(out, {&q, &k, &v}, {&q, &k, &v, &out, &statistics}, [is_causal, scale](BackwardContext& pass) {
    const Tensor in[] = {pass.saved(0), pass.saved(1), pass.saved(2), {}}, result = pass.saved(3),
                 g = packed(pass.grad());
    AttentionCall call = attention_call(in, result, pass.saved(4), is_causal);
    call.scale = scale;
    call.gradient = buffer_of(g);
    if (tape.recording || !impl(g).backend().supports_fused_attention(call)) {
      note_algorithm("composed");
      return differentiate_again(pass, 3, [&](TensorList x) {
        return attention_in_blocks({x[0], x[1], x[2], {}}, is_causal, 0, scale);
      });
    }
    const Tensor gradients[] = {empty_like(in[0]), empty_like(in[1]), empty_like(in[2])};
    std::tie(call.grad_q, call.grad_k, call.grad_v) =
        std::tuple(buffer_of(gradients[0]), buffer_of(gradients[1]), buffer_of(gradients[2]));
    launch(impl(g).backend(), call);
    for (size_t i = 0; i < 3; ++i) {
      if (pass.needs(i)) pass.set(i, gradients[i]);
    }
  });
  return out;
}

// The queries have the whole batch, and all operands have the same rank.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, bool is_causal,
                 double dropout_p, double scale) {
  // Samples or heads that share their keys and values count as more queries of one, which spares them a gradient each.
  const bool treats_rows_alike =
      !is_causal && (!mask.defined() || (mask.size(-2) == 1 && broadcasts_to(batch_of(mask), batch_of(k))));
  if (treats_rows_alike && batch_of(k) == batch_of(v) && numel_of(batch_of(k)) < numel_of(batch_of(q))) {
    return with_batch_folded(k, q, batch_of(q), -2, [&](const Tensor& keys, const Tensor& queries) {
      const auto like_keys = [&](const Tensor& x) {
        return x.expand(with_matrices(batch_of(k), x.size(-2), x.size(-1)))
            .view(with_matrices(batch_of(keys), x.size(-2), x.size(-1)));
      };
      return attention(queries, keys, like_keys(v), mask.defined() ? like_keys(mask) : mask, false, dropout_p, scale);
    });
  }
  const auto has_kernel_in = [&](ScalarType dtype) {
    AttentionCall call = attention_call({q, k, v, mask}, {}, {}, is_causal);
    call.dtype = dtype;
    return dropout_p == 0 && !records(mask) && q.numel() > 0 && v.numel() > 0 &&
           impl(q).backend().supports_fused_attention(call);
  };
  // Copies of shared keys must not outgrow the queries.
  const bool has_few_copies = k.size(-2) <= q.size(-2) || (batch_of(k) == batch_of(q) && batch_of(v) == batch_of(q));
  if (is_narrow(q.dtype()) && has_few_copies && has_kernel_in(q.dtype())) {
    const auto whole = [&](const Tensor& x) {
      return packed(x.expand(with_matrices(batch_of(q), x.size(-2), x.size(-1))));
    };
    return narrow_fused_attention(packed(q), whole(k), whole(v), is_causal, scale);
  }
  if (!has_kernel_in(compute_type(q.dtype()))) return attention_in_blocks({q, k, v, mask}, is_causal, dropout_p, scale);
  const auto fused = [is_causal](TensorList in) {
    const auto with_dense_rows = [](const Tensor& x) { return x.stride(-1) == 1 ? x : x.clone(); };
    return fused_attention(in[0].contiguous(), with_dense_rows(in[1]), with_dense_rows(in[2]), in[3], is_causal);
  };
  if (!is_narrow(q.dtype())) return fused({q * scale, k, v, mask});
  return recomputed({q, k, v, mask}, [=](TensorList in) { return fused(wide_operands(in, scale)).to(in[0].dtype()); });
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
  const AutocastOperands cast;
  Tensor q = cast(query), k = cast(key), v = cast(value), m = mask.value_or(Tensor());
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
    if (m.dtype() != kBool && m.dtype() != q.dtype()) m = m.to(compute_type(q.dtype()));
  }
  q = q.expand(with_matrices(batch, q.size(-2), q.size(-1)));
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
  const Tensor result = attention(arranged(q), arranged(k), arranged(v), arranged(m), is_causal, dropout_p,
                                  scale.value_or(1 / std::sqrt(static_cast<double>(q.size(-1)))));
  return group == 1 ? result : result.flatten(-4, -3).clone();
}

}  // namespace tapewatch
