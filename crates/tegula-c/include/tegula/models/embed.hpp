// Embedding texts and images.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "load.hpp"

namespace tegula::models {

/// How the vectors of a text's tokens become one.
enum class Pooling { Mean, Cls, Max, Last, MeanSqrtLength, WeightedMean };

/// How to embed, where that is not as the model's files say.
struct EmbedOptions {
    /// Goes before each text, in place of the model's default prompt. e5 wants `query: ` or `passage: `.
    std::optional<std::string> prompt{};
    /// The same, by the name of one of the model's own prompts.
    std::optional<std::string> prompt_name{};
    /// Scales each vector to a length of 1, or leaves out the step with which the model would do so.
    std::optional<bool> normalize{};
};

struct Embeddings {
    /// `Float32[inputs, width]`.
    Tensor vectors;
    /// The positions of the texts that were cut to `Embedder::max_length`.
    std::vector<std::size_t> truncated;
    /// How many tokens of each text the model read, special ones included. For an image, 0.
    std::vector<std::size_t> token_counts;
};

/// Turns texts or images into vectors that lie close together if they mean much the same.
class Embedder : public detail::Task<Embedder, TegulaEmbedder, tegula_embedder_load, tegula_embedder_free> {
public:
    using Task::Task;

    bool takes_texts() const { return tegula_embedder_takes_texts(get()); }
    bool takes_images() const { return tegula_embedder_takes_images(get()); }

    /// The most tokens of a text that count, special ones included.
    std::size_t max_length() const { return tegula_embedder_max_length(get()); }

    /// Fails past the positions that the model has.
    void set_max_length(std::size_t tokens) { detail::check(tegula_embedder_set_max_length(get(), tokens)); }

    /// Overrides the model's own pooling.
    void set_pooling(Pooling pooling) {
        const auto names = {"mean", "cls", "max", "last", "mean_sqrt_length", "weighted_mean"};
        detail::check(tegula_embedder_set_pooling(get(), detail::name_of(pooling, names)));
    }

    /// One vector for each text or image, in order.
    Embeddings embed(const Inputs& inputs, const EmbedOptions& options = {}) const {
        detail::Call call;
        call.set("prompt_name", options.prompt_name).set("prompt", options.prompt).set("normalize", options.normalize);
        const TegulaArgument items = call(inputs.items());
        Embeddings result;
        const auto run = [&](auto callback, void* context) {
            TegulaTensor* vectors = nullptr;
            TegulaError* error = tegula_embedder_embed(get(), items, call.options(), callback, context, &vectors);
            result.vectors = Tensor::adopt(vectors);
            return error;
        };
        detail::visit<const TegulaEmbedded*>(run, [&](const TegulaEmbedded* it) {
            result.token_counts.push_back(it->token_count);
            if (it->truncated) result.truncated.push_back(it->input);
        });
        return result;
    }
};

} // namespace tegula::models
