// Language models, and what they are asked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "generation.hpp"
#include "load.hpp"

namespace tegula::models {

/// Whether a reply is to call tools.
enum class ToolChoice { None, Auto, Required };

/// How to generate. What is not set comes from the model. docs/generation.md says more of each.
struct GenerateOptions {
    /// The most new tokens. If the model sets no limit either, the text goes on until it stops or fills the context.
    std::optional<std::size_t> max_tokens{};
    /// The most new tokens if neither `max_tokens` nor the model sets a limit.
    std::optional<std::size_t> default_max_tokens{};
    /// The text ends just before the first of these that appears in it.
    std::vector<std::string> stop{};
    /// Goes on past the model's stop tokens.
    bool ignore_eos = false;
    /// Divides the logits before sampling. 0 always takes the likeliest token.
    std::optional<float> temperature{};
    std::optional<std::size_t> top_k{};
    std::optional<float> top_p{};
    std::optional<float> min_p{};
    /// Searches with this many beams, and gives the best text once the search has ended.
    std::optional<std::size_t> beams{};
    /// Makes sampling repeatable.
    std::optional<std::uint64_t> seed{};
    /// Which of several answers to one prompt this is. Each draws other random numbers from the seed.
    std::size_t choice = 0;
    std::optional<float> frequency_penalty{};
    std::optional<float> presence_penalty{};
    std::optional<float> repetition_penalty{};
    /// What to add to the logits of some tokens, from -100 to 100.
    std::map<std::uint32_t, float> logit_bias{};
    /// Fills `Generation::logprobs`, with this many of the likeliest tokens at each position.
    std::optional<std::size_t> logprobs{};
    /// Allows only JSON that is valid under this JSON Schema.
    std::optional<std::string> json_schema{};
    /// Moves the model's calls from the text to `Generation::tool_calls`.
    std::optional<ToolChoice> tool_choice{};
    /// In place of `tool_choice`, asks for one call of this tool.
    std::optional<std::string> tool_name{};
    /// If false, a reply ends after its first call.
    bool parallel_tool_calls = true;
};

/// One turn of a conversation.
struct Message {
    Message(std::string its_role, std::string its_content)
        : role(std::move(its_role)), content(std::move(its_content)) {}

    /// Usually `system`, `user`, `assistant` or `tool`.
    std::string role;
    std::string content;
    std::vector<ToolCall> tool_calls;
    /// Any other texts, such as `name`, `tool_call_id` or `reasoning_content`.
    std::map<std::string, std::string> fields;
};

/// Messages, and whatever else a model's chat template reads.
struct Conversation {
    std::vector<Message> messages{};
    /// The JSON schema of each function that the model may call.
    std::vector<std::string> tools{};
    /// Variables of the template, each as JSON, such as `false` for Qwen3's `enable_thinking`.
    std::map<std::string, std::string> variables{};
    /// Has the model go on with the last message, and not start a new one.
    bool continue_final_message = false;
};

/// A language model. The tokens of threads that use it at once are batched together.
class Generator : public detail::Task<Generator, TegulaGenerator, tegula_generator_load, tegula_generator_free> {
public:
    using Task::Task;

    /// The most tokens that a prompt and its continuation may have together or, in an encoder-decoder model, each.
    std::size_t context_length() const { return tegula_generator_context_length(get()); }

    /// Whether the model has a chat template.
    bool can_chat() const { return tegula_generator_can_chat(get()); }

    /// Whether an encoder reads the prompt, as in T5 and BART, so that the new text stands alone.
    bool has_encoder() const { return tegula_generator_has_encoder(get()); }

    /// Answers messages, as in `chat({{"user", "Why is the sky blue?"}})`.
    [[nodiscard]] Generation chat(const std::vector<Message>& messages, const GenerateOptions& options = {}) const {
        return reply(Conversation{messages}, options);
    }

    /// Answers a conversation that may also have tools and variables.
    [[nodiscard]] Generation reply(const Conversation& conversation, const GenerateOptions& options = {}) const {
        detail::Call call;
        return start(tegula_generator_reply, describe(conversation, call), options);
    }

    /// The prompt that the model's chat template makes of a conversation.
    std::string render(const Conversation& conversation) const {
        detail::Call call;
        return detail::get_string(tegula_generator_render, get(), describe(conversation, call));
    }

    /// Continues a text as it stands.
    [[nodiscard]] Generation complete(std::string_view text, const GenerateOptions& options = {}) const {
        detail::Call call;
        return start(tegula_generator_complete, call(text), options);
    }

    /// Continues a text that is given as tokens. No special token is added to them.
    [[nodiscard]] Generation complete_tokens(
        const std::vector<std::uint32_t>& tokens, const GenerateOptions& options = {}
    ) const {
        detail::Call call;
        return start(tegula_generator_complete, call(tokens), options);
    }

    /// The tokens of a text, as `complete` gives them to the model.
    std::vector<std::uint32_t> tokenize(std::string_view text) const {
        detail::Call call;
        const auto tokens = Tensor::adopt(detail::get<TegulaTensor*>(tegula_generator_tokenize, get(), call(text)));
        return tokens.to_vector<std::uint32_t>();
    }

    /// `Float32[tokens, vocabulary]`: the logits of what follows each token, from which a text can be scored.
    Tensor logits(const std::vector<std::uint32_t>& tokens) const {
        detail::Call call;
        return Tensor::adopt(detail::get<TegulaTensor*>(tegula_generator_logits, get(), call(tokens)));
    }

private:
    static TegulaConversation describe(const Conversation& conversation, detail::Call& call) {
        const auto tool_call = [&](const ToolCall& it) { return call.tuple(it.id, it.name, it.arguments); };
        for (const Message& message : conversation.messages) {
            call.set("role", message.role).set("content", message.content).set("fields", message.fields);
            call.set("tool_calls", call.list(message.tool_calls, tool_call));
        }
        call.set("tools", conversation.tools).set("variables", conversation.variables);
        return call.set("continue_final_message", conversation.continue_final_message).options();
    }

    template <class Function, class Prompt>
    Generation start(Function function, Prompt prompt, const GenerateOptions& options) const {
        detail::Call call;
        call.set("max_tokens", options.max_tokens).set("default_max_tokens", options.default_max_tokens);
        call.set("stop", options.stop).set("ignore_eos", options.ignore_eos).set("temperature", options.temperature);
        call.set("top_k", options.top_k).set("top_p", options.top_p).set("min_p", options.min_p);
        call.set("beams", options.beams).set("seed", options.seed).set("choice", options.choice);
        call.set("frequency_penalty", options.frequency_penalty).set("presence_penalty", options.presence_penalty);
        call.set("repetition_penalty", options.repetition_penalty).set("logit_bias", options.logit_bias);
        call.set("logprobs", options.logprobs).set("json_schema", options.json_schema);
        call.set("tool_choice", detail::name_of(options.tool_choice, {"none", "auto", "required"}));
        call.set("tool_name", options.tool_name).set("parallel_tool_calls", options.parallel_tool_calls);
        return Generation(detail::get<TegulaGeneration*>(function, get(), prompt, call.options()));
    }
};

} // namespace tegula::models
