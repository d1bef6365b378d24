// Learns XOR, and fails if it has not.
#include <torch/torch.h>

int main() {  // NOLINT(bugprone-exception-escape)
  const torch::Tensor x = torch::tensor({{0., 0.}, {0., 1.}, {1., 0.}, {1., 1.}}), labels = torch::tensor({0, 1, 1, 0});
  torch::nn::Sequential net(torch::nn::Linear(2, 16), torch::nn::Tanh(), torch::nn::Linear(16, 2));
  torch::optim::Adam optimizer(net->parameters(), 0.05);
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    torch::nn::functional::cross_entropy(net->forward(x), labels).backward();
    optimizer.step();
  }
  return net->forward(x).argmax(1).equal(labels) ? 0 : 1;
}
