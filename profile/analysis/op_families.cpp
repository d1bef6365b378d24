// Sorts ops into families by name. An op that is missing here is never called redundant, so the rules stay silent on
// it.
#include "profile/analysis/op_graph.h"

namespace tapewatch::detail {
namespace {

#define TW_UNARY(name, Functor) #name " "
#define TW_PREDICATE TW_UNARY
#define TW_BINARY TW_UNARY
#define TW_BINARY_OR_SCALAR TW_UNARY
constexpr std::string_view kTabledOps =
#include "tapewatch/elementwise.def"
    ;

constexpr std::pair<OpFamily, std::string_view> kFamilies[] = {
    {OpFamily::Elementwise, kTabledOps},
    {OpFamily::Elementwise, "add sub square silu elu leaky_relu softplus gelu where masked_fill clamp dropout"},
    {OpFamily::Elementwise, "log_sigmoid hardtanh prelu fmod remainder"},
    {OpFamily::Product, "mm bmm matmul linear"},
    {OpFamily::Reduction, "sum mean var std norm linalg_vector_norm logsumexp amax amin dot"},
    {OpFamily::Reduction, "mse_loss l1_loss nll_loss cross_entropy_loss binary_cross_entropy_with_logits"},
    {OpFamily::Reduction, "huber_loss smooth_l1_loss kl_div"},
    {OpFamily::RowWise, "softmax log_softmax layer_norm cumsum cumprod"},
    {OpFamily::Copy, "clone contiguous to repeat reshape flatten flip constant_pad_nd tril triu outer"},
    {OpFamily::Join, "cat stack"},
    {OpFamily::Pick, "index_select gather embedding masked_select index"},
    {OpFamily::Window, "conv1d conv2d conv3d max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d"},
    {OpFamily::Solver, "linalg_solve linalg_inv linalg_det linalg_cholesky"},
    {OpFamily::Solver, "linalg_solve_triangular linalg_matrix_exp linalg_eigvalsh linalg_svdvals"},
    {OpFamily::Factory, "zeros ones full eye arange linspace zeros_like ones_like"},
    {OpFamily::Update, "SGD Adam AdamW RMSprop Adagrad LBFGS"},
    {OpFamily::Pass, "backward grad"},
};

}  // namespace

OpFamily family_of(std::string_view op) {
  if (op.ends_with('_')) op.remove_suffix(1);
  for (const auto& [family, names] : kFamilies) {
    for (size_t at = names.find(op); at != std::string_view::npos && !op.empty(); at = names.find(op, at + 1)) {
      const size_t end = at + op.size();
      if ((at == 0 || names[at - 1] == ' ') && (end == names.size() || names[end] == ' ')) return family;
    }
  }
  return OpFamily::Other;
}

}  // namespace tapewatch::detail
