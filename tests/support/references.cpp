#include "tests/support/references.h"

#include <algorithm>
#include <numeric>

namespace testing {

Reference broadcast(const std::function<double(const Values&)>& element) {
  return [=](const Arrays& operands) {
    Index sizes;
    for (const Array& operand : operands) {
      if (operand.sizes.size() > sizes.size()) sizes.insert(sizes.begin(), operand.sizes.size() - sizes.size(), 1);
      std::transform(operand.sizes.rbegin(), operand.sizes.rend(), sizes.rbegin(), sizes.rbegin(),
                     [](int64_t own, int64_t others) { return own == 1 ? others : own; });
    }
    return Array::generate(sizes, [&](const Index& index) {
      Values values;
      for (const Array& operand : operands) values.push_back(operand.at(index));
      return element(values);
    });
  };
}

Case picks(const Index& from, const Op& run, const Index& sizes, const std::function<Index(const Index&)>& source) {
  return {{{from}}, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& i) { return x[0].at(source(i)); });
          }};
}

Array reduced(const Array& x, const Index& kept, const std::function<double(const Values&)>& reduce) {
  Index within = x.sizes;
  for (size_t d = 0; d < kept.size(); ++d) within[d] = kept[d] == 1 ? within[d] : 1;
  return Array::generate(kept, [&](const Index& result) {
    Values terms;
    for_each_index(within, [&](Index at) {
      std::ranges::transform(at, result, at.begin(), std::plus());
      terms.push_back(x.at(at));
    });
    return reduce(terms);
  });
}

Case reduces(const Index& from, const Op& run, const Index& kept, const Index& sizes,
             const std::function<double(const Values&)>& reduce) {
  return {{{from}}, run, [=](const Arrays& x) { return Array{sizes, reduced(x[0], kept, reduce).values}; }};
}

Case transforms(const Index& from, const Op& run, size_t dim, int64_t length,
                const std::function<Values(Values)>& transform) {
  Index sizes = from;
  sizes[dim] = length;
  return {{{from}}, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& result) {
              Values line;
              for (Index at = result; (at[dim] = std::ssize(line)) < from[dim];) line.push_back(x[0].at(at));
              return transform(line)[result[dim]];
            });
          }};
}

Case with_in_place(Case entry, const Op& in_place) {
  entry.in_place = in_place;
  return entry;
}

Tensor index_for(const Tensor& like, const Index& values, const Index& sizes) {
  return tw::tensor(values, like.options().dtype(tw::kInt64)).view(sizes);
}

double sum_of(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

double variance_of(const Values& values, int correction) {
  double squares = 0;
  for (const double value : values) squares += (value - mean_of(values)) * (value - mean_of(values));
  return squares / static_cast<double>(std::max<int64_t>(std::ssize(values) - correction, 0));
}

}  // namespace testing
