// A text as it is generated.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "call.hpp"

namespace tegula::models {

/// Why a `Generation` ended. Later releases may add more.
enum class Finish : std::uint32_t {
    /// The model gave a stop token or a stop string, or completed its JSON.
    Stop = TEGULA_FINISH_STOP,
    /// It reached `GenerateOptions::max_tokens`, or the model's own limit.
    MaxTokens = TEGULA_FINISH_MAX_TOKENS,
    /// It reached `Generator::context_length`.
    ContextLimit = TEGULA_FINISH_CONTEXT_LIMIT,
    /// It took longer than the `max_time` in the model's settings.
    MaxTime = TEGULA_FINISH_MAX_TIME,
    /// It stopped after making `Generation::tool_calls`.
    ToolCalls = TEGULA_FINISH_TOOL_CALLS,
};

/// A token, and how likely it is at some position.
struct Logprob {
    std::uint32_t id = 0;
    /// Its text, with U+FFFD for part of a character. For a special token, its name.
    std::string token;
    /// What it adds to the text, which may be part of a character.
    std::string bytes;
    /// The model's own, before any penalty, bias, schema or temperature.
    float logprob = 0;
};

/// One position of a generated text.
struct TokenLogprobs {
    Logprob chosen;
    /// The likeliest tokens, best first.
    std::vector<Logprob> top;
};

/// A call that the model has made.
struct ToolCall {
    /// For the `tool_call_id` of the result.
    std::string id;
    std::string name;
    /// A JSON object, as the model wrote it.
    std::string arguments;
};

/// The pieces of a text, which are generated as a loop asks for them. Each is of whole characters, and none is empty.
///
/// It may outlive its `Generator`. Destroying it ends the text, and frees its part of the cache.
class Generation {
public:
    using iterator = detail::NextIterator<Generation, std::string>;

    /// Takes ownership of a handle from the C API.
    explicit Generation(TegulaGeneration* handle) noexcept : handle_(handle) {}

    /// The next piece, or none once the text has ended or failed.
    std::optional<std::string> next() {
        const auto piece = detail::make<TegulaString, tegula_string_free>(tegula_generation_next, get());
        return piece ? std::optional(detail::copy(piece.get())) : std::nullopt;
    }

    iterator begin() { return iterator(*this); }
    iterator end() { return {}; }

    /// All the pieces that are still to come, joined.
    std::string collect() {
        std::string text;
        for (const std::string& piece : *this) text += piece;
        return text;
    }

    /// Ends the text from any thread. Unless it had ended, the next piece then throws `Status::Interrupted`.
    void stop() const { detail::check(tegula_generation_stop(get())); }

    /// Why the text ended, once it has.
    std::optional<Finish> finish() const {
        const TegulaFinish number = info([](auto it) { return it->finish; });
        return number == TEGULA_FINISH_NONE ? std::nullopt : std::optional(Finish{number});
    }

    /// The tokens of the prompt, with any chat template.
    std::vector<std::uint32_t> prompt_token_ids() const {
        return info([](auto it) {
            return Tokens(it->prompt_token_ids, it->prompt_token_ids + it->prompt_token_count);
        });
    }

    /// The new tokens so far. Those of a stop token or a stop string are among them, but are not part of the text.
    std::vector<std::uint32_t> token_ids() const {
        return info([](auto it) { return Tokens(it->token_ids, it->token_ids + it->token_count); });
    }

    /// How many of the prompt's tokens were found in the cache, once there is a new token.
    std::size_t cached_tokens() const {
        return info([](auto it) { return it->cached_tokens; });
    }

    /// The seconds that it took to read the prompt and choose the first token.
    double prefill_time() const {
        return info([](auto it) { return it->prefill_time; });
    }

    /// The seconds that it took to choose the others.
    double decode_time() const {
        return info([](auto it) { return it->decode_time; });
    }

    /// If `GenerateOptions::logprobs` asked for them, those of each new token but a stop token, from `first` on.
    std::vector<TokenLogprobs> logprobs(std::size_t first = 0) const {
        std::vector<TokenLogprobs> positions;
        const auto add = [&](const TegulaLogprob* it) {
            Logprob entry{it->id, detail::copy(it->token), {it->bytes, it->bytes + it->byte_count}, it->logprob};
            if (it->rank == 0) return positions.push_back({std::move(entry), {}});
            positions.back().top.push_back(std::move(entry));
        };
        detail::visit<const TegulaLogprob*>(tegula_generation_logprobs, add, get(), first);
        return positions;
    }

    /// If `GenerateOptions::tool_choice` or `tool_name` is set, the calls that are complete.
    std::vector<ToolCall> tool_calls() const {
        std::vector<ToolCall> calls;
        const auto add = [&](const TegulaToolCall* it) {
            calls.push_back({detail::copy(it->id), detail::copy(it->name), detail::copy(it->arguments)});
        };
        detail::visit<const TegulaToolCall*>(tegula_generation_tool_calls, add, get());
        return calls;
    }

    const TegulaGeneration* get() const noexcept { return handle_.get(); }

private:
    using Tokens = std::vector<std::uint32_t>;

    template <class Read>
    std::invoke_result_t<Read, const TegulaGenerationInfo*> info(Read read) const {
        return detail::read_info<TegulaGenerationInfo>(tegula_generation_info, get(), read);
    }

    detail::Owned<TegulaGeneration, tegula_generation_free> handle_;
};

} // namespace tegula::models
