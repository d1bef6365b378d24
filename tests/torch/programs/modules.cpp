// Users' own modules, the containers, and archives.
#include "programs.h"

namespace programs {
namespace {

struct ScaledImpl : nn::Cloneable<ScaledImpl> {
  ScaledImpl() { ScaledImpl::reset(); }
  void reset() override {
    inner = register_module("inner", nn::Linear(2, 2));
    scale = register_parameter("scale", torch::ones({2}));
    calls = register_buffer("calls", torch::zeros({}));
  }
  std::tuple<Tensor, int> forward(const Tensor& x, double shift) {
    return {inner(x) * scale + shift + calls.add_(1), 7};
  }

  nn::Linear inner = nullptr;
  Tensor scale, calls;
};
TORCH_MODULE(Scaled);

struct FirstImpl : nn::Cloneable<FirstImpl> {
  void reset() override {}
  Tensor forward(const std::tuple<Tensor, int>& pair) { return std::get<0>(pair) * std::get<1>(pair) * ++factor; }
  void pretty_print(std::ostream& out) const override { out << "First"; }
  int factor = 2;
};
TORCH_MODULE(First);

// A module whose forward() is not a template can go into another Sequential.
struct BlockImpl : nn::SequentialImpl {
  using SequentialImpl::SequentialImpl;
  Tensor forward(const Tensor& x) { return x + SequentialImpl::forward(x); }
};
TORCH_MODULE(Block);

void list_names(std::ostream& out, const nn::Module& module) {
  for (const auto& item : module.named_parameters()) out << item.key() << ' ' << item->requires_grad() << ' ';
  for (const auto& item : module.named_modules("", false)) out << item.key() << ' ';
  out << '\n';
}

void run_containers(std::ostream& out) {
  const Tensor x = wave({3, 2});
  nn::Sequential chain({{"scaled", Scaled()}, {"first", First()}});
  chain->push_back(nn::Functional(torch::leaky_relu, 0.2));
  chain->extend(*nn::Sequential(nn::Functional(torch::log_softmax, 1, torch::nullopt),
                                nn::Functional([](const Tensor& h) { return -h; })));
  fill_with_waves(*chain);
  out << chain << '\n';
  const auto copy = std::dynamic_pointer_cast<nn::SequentialImpl>(chain->clone());
  chain->at<ScaledImpl>(0).scale.detach().mul_(2);
  show(out, "chain", chain->forward(x, 0.5), chain->parameters());
  show(out, "copy", copy->forward(x, 0.5), copy->parameters());
  out << std::get<1>(nn::Sequential(chain->ptr<ScaledImpl>(0))->forward<std::tuple<Tensor, int>>(x, 1.0)) << '\n';

  nn::Sequential nested(Block(nn::Linear(2, 2), nn::Tanh()), nn::Linear(2, 1));
  fill_with_waves(*nested);
  show(out, "nested", nested->forward(x), nested->parameters());
  nested->apply([&](const std::string& name,
                    const nn::Module& module) { out << name << (module.as<nn::Linear>() != nullptr ? "* " : " "); },
                "net");
  nested->apply([&](const std::shared_ptr<nn::Module>& module) { out << module->children().size(); });
  nested->replace_module("1", nn::Linear(nn::LinearOptions(2, 5).bias(false)));
  list_names(out, *nested);

  nn::ModuleList list(nn::Linear(1, 2), nn::ReLU());
  list->insert(1, nn::Linear(2, 3));
  nn::ModuleDict dict;
  dict->update(
      std::vector<std::pair<std::string, std::shared_ptr<nn::Module>>>{{"b", list.ptr()}, {"a", nn::Tanh().ptr()}});
  nn::ParameterList loose(torch::ones({2}), torch::ones({3}, torch::requires_grad()));
  out << dict << ' ' << list[1]->as<nn::Linear>()->weight.sizes() << dict->at<nn::ModuleListImpl>("b").size()
      << dict["a"]->name() << loose->at(1).sizes() << '\n';
  list_names(out, *dict->clone());
  list_names(out, *loose);

  torch::OrderedDict<std::string, int> numbers{{"z", 1}, {"y", 2}, {"x", 3}};
  numbers.erase("z");
  numbers["x"] += *numbers.find("y");
  out << numbers.keys()[0] << numbers[1].value() << numbers.contains("z") << '\n';
}

void run_archives(std::ostream& out) {
  Scaled saved, loaded;
  fill_with_waves(*saved);
  loaded->to(torch::kFloat64);
  saved->scale.set_data(wave({3, 2}));
  torch::serialize::OutputArchive output, nested;
  saved->save(nested);
  output.write("model", nested);
  output.write("epoch", c10::IValue(3));
  output.write("name", c10::IValue("best"));
  output.write("rates", c10::IValue(std::vector<double>{0.5, 0.25}));
  std::stringstream stream;
  output.save_to(stream);

  torch::serialize::InputArchive input, inner;
  input.load_from(stream);
  input.read("model", inner);
  loaded->load(inner);
  c10::IValue epoch, name, rates;
  input.read("epoch", epoch), input.read("name", name), input.read("rates", rates);
  out << epoch.isInt() << epoch.toInt() << name.toStringRef() << rates.toDoubleVector()[1]
      << input.try_read("other", inner) << input.keys().size() << '\n';
  show(out, "loaded", std::get<0>(loaded(wave({3, 2}), 0.0)), loaded->parameters());
}

}  // namespace

void run_modules(std::ostream& out) {
  run_containers(out);
  run_archives(out);
}

}  // namespace programs
