// The tasks that find spans of a text: tagging and answering. Offsets count bytes, and not characters as in Rust.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "load.hpp"

namespace tegula::models {

/// One or more whole words with one label.
struct Entity {
    /// The model's name for its kind, without a `B-` or an `I-`.
    std::string label;
    /// The probability of each word's label, averaged over the words.
    float score = 0;
    /// The input's `substr(start, end - start)`.
    std::string text;
    std::size_t start = 0;
    std::size_t end = 0;
};

/// Finds entities in texts.
class Tagger : public detail::Task<Tagger, TegulaTagger, tegula_tagger_load, tegula_tagger_free> {
public:
    using Task::Task;

    /// The entities of each text, in order. A text may have any length.
    std::vector<std::vector<Entity>> tag(const std::vector<std::string>& texts) const {
        std::vector<std::vector<Entity>> found(texts.size());
        const auto add = [&](const TegulaEntity* it) {
            found[it->input].push_back(
                {detail::copy(it->label), it->score, detail::copy(it->text), it->start, it->end}
            );
        };
        detail::Call call;
        detail::visit<const TegulaEntity*>(tegula_tagger_tag, add, get(), call(texts), nullptr);
        return found;
    }
};

/// A span of the context, in whole words.
struct Answer {
    /// The context's `substr(start, end - start)`.
    std::string text;
    /// The probability that the model gives these words.
    float score = 0;
    std::size_t start = 0;
    std::size_t end = 0;
};

/// Finds the answer to a question in a text.
class Answerer : public detail::Task<Answerer, TegulaAnswerer, tegula_answerer_load, tegula_answerer_free> {
public:
    using Task::Task;

    /// The best answer, however poor. The context may have any length.
    Answer answer(std::string_view question, std::string_view context) const { return run(question, context, false); }

    /// The best answer, or an empty one if the model finds it more likely that the context has none. That takes a model
    /// that was trained to say so, as on SQuAD 2.
    Answer answer_or_abstain(std::string_view question, std::string_view context) const {
        return run(question, context, true);
    }

private:
    Answer run(std::string_view question, std::string_view context, bool allow_no_answer) const {
        Answer best;
        const auto take = [&](const TegulaAnswer* it) {
            best = {detail::copy(it->text), it->score, it->start, it->end};
        };
        detail::Call call;
        const TegulaOptions options = call.set("allow_no_answer", allow_no_answer).options();
        detail::visit<const TegulaAnswer*>(tegula_answerer_answer, take, get(), call(question), call(context), options);
        return best;
    }
};

} // namespace tegula::models
