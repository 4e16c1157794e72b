// Classifying and reranking.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "load.hpp"

namespace tegula::models {

/// A label, and how well it fits.
struct Label {
    std::string name;
    /// A probability, unless the model is for regression or is a cross-encoder.
    float score = 0;
    /// The model's raw output, which still tells two inputs apart where both their scores round to 0 or 1.
    float logit = 0;
};

/// The answer for one input.
struct Classification {
    /// Every label, the best first.
    std::vector<Label> labels;
    /// Whether a text was cut to the model's length.
    bool truncated = false;
    /// How many tokens the model read, special ones included. For an image, 0.
    std::size_t token_count = 0;
};

/// The labels that `Classifier::classify_among` chooses from.
struct ZeroShot {
    std::vector<std::string> labels{};
    /// The sentence that the model judges, with `{}` for the label.
    std::optional<std::string> label_template{};
    /// Scores each label by itself, since any number of them may hold. This is for texts alone.
    bool multi_label = false;
};

/// A document's place in a ranking.
struct Ranked {
    /// Its position among the documents, from 0.
    std::size_t index = 0;
    /// Its relevance. Higher is better.
    float score = 0;
    float logit = 0;
    /// Whether the query or the document was cut to the model's length.
    bool truncated = false;
};

/// Scores the labels of a text or an image, or the relevance of a pair of texts.
class Classifier : public detail::Task<Classifier, TegulaClassifier, tegula_classifier_load, tegula_classifier_free> {
public:
    using Task::Task;

    /// Whether the model classifies images, and not texts.
    bool takes_images() const { return tegula_classifier_takes_images(get()); }

    /// Whether `classify_among` works.
    bool takes_labels() const { return tegula_classifier_takes_labels(get()); }

    /// Whether the model has no labels of its own, so that only `classify_among` works.
    bool needs_labels() const { return tegula_classifier_needs_labels(get()); }

    /// One answer for each input, in order.
    std::vector<Classification> classify(const Inputs& inputs) const {
        detail::Call call;
        return run(inputs, call);
    }

    /// The same, among labels of your own. A text may have any length.
    std::vector<Classification> classify_among(const Inputs& inputs, const ZeroShot& choice) const {
        detail::Call call;
        call.set("labels", choice.labels).set("template", choice.label_template).set("multi_label", choice.multi_label);
        return run(inputs, call);
    }

    /// Scores each document against the query with a cross-encoder, and gives the most relevant first.
    std::vector<Ranked> rerank(std::string_view query, const std::vector<std::string>& documents) const {
        std::vector<Ranked> ranking;
        const auto add = [&](const TegulaRanked* it) {
            ranking.push_back({it->index, it->score, it->logit, it->truncated});
        };
        detail::Call call;
        detail::visit<const TegulaRanked*>(tegula_classifier_rerank, add, get(), call(query), call(documents), nullptr);
        return ranking;
    }

private:
    std::vector<Classification> run(const Inputs& inputs, detail::Call& call) const {
        std::vector<Classification> answers(inputs.items().size());
        const auto add = [&](const TegulaLabel* it) {
            Classification& answer = answers[it->input];
            answer.labels.push_back({detail::copy(it->name), it->score, it->logit});
            answer.truncated = it->truncated;
            answer.token_count = it->token_count;
        };
        detail::visit<const TegulaLabel*>(tegula_classifier_classify, add, get(), call(inputs.items()), call.options());
        return answers;
    }
};

} // namespace tegula::models
