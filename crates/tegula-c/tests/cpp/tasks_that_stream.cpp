// Generating and transcribing.
#include <thread>

#include "tasks.hpp"

using namespace tegula;
using namespace tegula::models;
using namespace std::string_literals;
using Tokens = std::vector<std::uint32_t>;

namespace {

const char* const CITY = R"({"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]})";

Tokens tokens_of(const Json::Value& list) {
    Tokens tokens;
    for (const auto& token : list) tokens.push_back(token.asUInt());
    return tokens;
}

GenerateOptions up_to(std::size_t count) {
    GenerateOptions options;
    options.max_tokens = count;
    options.ignore_eos = true;
    return options;
}

Json::Value check_text(Generation& generation, const std::string& arguments) {
    const Json::Value expected = command("generate " + arguments);
    CHECK(generation.collect() == expected["text"].asString());
    CHECK(generation.token_ids() == tokens_of(expected["token_ids"]));
    CHECK(generation.prompt_token_ids().size() == expected["prompt_tokens"].asUInt());
    return expected;
}

void check_segments(Transcription transcription, const std::string& flags) {
    const Json::Value whole = command("transcribe --model whisper a.wav " + flags)[0];
    CHECK(transcription.language() == whole["language"].asString());
    pair_up(transcription.collect(), whole["segments"], [](const Segment& it, const auto& expected) {
        CHECK(it.text == expected["text"].asString());
        CHECK(it.tokens == tokens_of(expected["tokens"]));
        CHECK(it.start == expected["start"].asDouble());
        CHECK(it.end == expected["end"].asDouble());
        CHECK(it.temperature == expected["temperature"].asFloat());
        CHECK(it.avg_logprob == expected["avg_logprob"].asFloat());
        CHECK(it.compression_ratio == expected["compression_ratio"].asFloat());
        CHECK(it.no_speech_prob == expected["no_speech_prob"].asFloat());
    });
    CHECK(transcription.duration() == 3);
    CHECK(transcription.progress() == 3);
}

} // namespace

TEST_CASE("a chat gives the command's text, with its options") {
    const auto generator = Generator::load(tiny("chat"));
    CHECK((generator.can_chat() && !generator.has_encoder()));
    GenerateOptions options = up_to(24);
    options.temperature = 1.5F;
    options.top_k = 40;
    options.top_p = 0.9F;
    options.min_p = 0.05F;
    options.seed = UINT64_MAX;
    options.frequency_penalty = 0.5F;
    options.presence_penalty = -1.F;
    options.repetition_penalty = 1.5F;
    options.logprobs = 2;
    auto reply = generator.chat({{"system", "Be brief."}, {"user", "Hé"}}, options);
    CHECK(!reply.finish());
    const auto expected = check_text(
        reply,
        "--model chat --system 'Be brief.' Hé --max-tokens 24 --ignore-eos --temperature 1.5 --top-k 40 --top-p 0.9 "
        "--min-p 0.05 --seed 18446744073709551615 --frequency-penalty 0.5 --presence-penalty=-1 "
        "--repetition-penalty 1.5 --logprobs 2"
    );
    CHECK(reply.finish() == Finish::MaxTokens);
    CHECK((reply.prefill_time() > 0 && reply.decode_time() > 0));
    CHECK(!reply.next());

    const auto compare = [](const Logprob& it, const Json::Value& entry) {
        CHECK(it.id == entry["id"].asUInt());
        CHECK(it.token == entry["token"].asString());
        CHECK(it.bytes.size() == entry["bytes"].size());
        CHECK(it.logprob == entry["logprob"].asFloat());
    };
    pair_up(reply.logprobs(), expected["logprobs"], [&](const TokenLogprobs& position, const auto& entry) {
        compare(position.chosen, entry);
        pair_up(position.top, entry["top_logprobs"], compare);
    });
    CHECK(reply.logprobs(23).at(0).chosen.id == reply.token_ids().back());
    CHECK(reply.logprobs(SIZE_MAX).empty());

    options.choice = 1;
    auto other = generator.chat({{"system", "Be brief."}, {"user", "Hé"}}, options);
    CHECK(other.collect() != expected["text"].asString());
    CHECK(other.cached_tokens() == 32);
}

TEST_CASE("a text is continued, and may outlive its generator") {
    GenerateOptions options = up_to(8);
    options.beams = 3;
    auto searched = Generator::load(tiny("t5")).complete("abc", options);
    check_text(searched, "--model t5 abc --max-tokens 8 --ignore-eos --beams 3");

    const auto generator = Generator::load(tiny("base"));
    CHECK(generator.tokenize("a\0b"s) == Tokens{'a', 0, 'b'});
    CHECK(generator.logits({1, 2, 3}).sizes().at(0) == 3);
    auto full = generator.complete_tokens({'a', 'b'}, up_to(100));
    check_text(full, "--model base ab --max-tokens 100 --ignore-eos 2>/dev/null");
    CHECK(full.finish() == Finish::ContextLimit);
    CHECK(CODE_OF(generator.complete(std::string(generator.context_length(), 'a'))) == "CONTEXT_EXCEEDED");
    CHECK(contains(ERROR_OF(generator.complete("\xc3")).what(), "prompt: `text` is not UTF-8"));

    GenerateOptions zeros = up_to(3);
    zeros.logit_bias = {{0, 100.F}};
    CHECK(generator.complete("a", zeros).collect() == "\0\0\0"s);
    zeros.stop = {"x", "\0\0"s};
    auto stopped = generator.complete("a", zeros);
    CHECK(stopped.collect().empty());
    CHECK(stopped.token_ids() == Tokens{0, 0});
    CHECK(stopped.finish() == Finish::Stop);
}

TEST_CASE("a loop over a text can be left, and another thread can stop it") {
    const auto generator = Generator::load(tiny("chat"));
    const std::string whole = generator.complete("a", up_to(20)).collect();
    auto pieces = generator.complete("a", up_to(20));
    std::string first;
    for (const std::string& piece : pieces) {
        first = piece;
        break;
    }
    CHECK(pieces.token_ids().size() < 20);
    CHECK(first + pieces.collect() == whole);

    auto endless = generator.complete("a", up_to(SIZE_MAX));
    CHECK(endless.next());
    std::thread stopper([&] { endless.stop(); });
    CHECK(ERROR_OF(endless.collect()).status() == Status::Interrupted);
    stopper.join();
    CHECK(!endless.next());

    std::vector<std::string> texts(3);
    std::vector<std::thread> threads;
    for (auto& text : texts) threads.emplace_back([&] { text = generator.complete("a", up_to(20)).collect(); });
    for (auto& thread : threads) thread.join();
    CHECK(texts == std::vector<std::string>(3, whole));
}

TEST_CASE("a reply follows a schema, or calls a tool and reads its result") {
    const auto generator = Generator::load(tiny("chat"));
    GenerateOptions json;
    json.json_schema = CITY;
    CHECK(parsed(generator.chat({{"user", "Where?"}}, json).collect())["city"] == "Oslo");
    json.json_schema = "{";
    CHECK(contains(ERROR_OF(generator.chat({{"user", "Where?"}}, json)).what(), "json_schema: the text is not JSON"));

    Conversation conversation{{{"user", "Is it dry?"}}, {R"({"name": "rainfall", "parameters": )"s + CITY + "}"}};
    GenerateOptions options;
    options.tool_name = "rainfall";
    auto reply = generator.reply(conversation, options);
    CHECK(reply.collect().empty());
    CHECK(reply.finish() == Finish::ToolCalls);
    const ToolCall call = reply.tool_calls().at(0);
    CHECK(call.name == "rainfall");
    CHECK(parsed(call.arguments)["city"] == "Oslo");

    conversation.messages.emplace_back("assistant", "").tool_calls = {call};
    conversation.messages.emplace_back("tool", "12 mm").fields["tool_call_id"] = call.id;
    options = up_to(1);
    options.tool_choice = ToolChoice::Auto;
    const Tokens prompt = generator.reply(conversation, options).prompt_token_ids();
    const std::string text(prompt.begin(), prompt.end());
    CHECK(contains(text, R"("arguments":{"city":"Oslo"})"));
    CHECK(contains(text, "12 mm"));

    CHECK(generator.render({{{"user", "a\0b"s}}}) == "user: a\0b\nassistant:"s);
    CHECK(generator.render({{{"user", "Hi"}}, {}, {{"preamble", R"("> ")"}}, true}) == "> user: Hi");
    conversation.messages[0].fields["content"] = "Is it wet?";
    CHECK(contains(ERROR_OF(generator.render(conversation)).what(), "has its content already"));
    const TegulaOption roleless[] = {{"content", tegula_arg_text("Hi")}, {}};
    const Error error = ERROR_OF(detail::get_string(tegula_generator_render, generator.get(), roleless));
    CHECK(contains(error.what(), "must start with its role"));
}

TEST_CASE("a path, a file's bytes and samples give the command's segments") {
    const auto transcriber = Transcriber::load(tiny("whisper"));
    CHECK(transcriber.languages().size() == 3);
    const Bytes file = read_file(tiny("a.wav"));
    check_segments(Transcriber::load(tiny("whisper")).transcribe(Audio::open(tiny("a.wav"))), "");

    const TranscribeOptions options{"German", true, "ab", 0.F, 2, false, false};
    const auto flags = "--language de --translate --prompt ab --beams 2 --no-fallback --no-context";
    check_segments(transcriber.transcribe(Audio::from_bytes(file), options), flags);

    constexpr std::size_t header = 44;
    Floats samples;
    for (std::size_t at = header; at < file.size(); at += 2) {
        samples.push_back(static_cast<float>(static_cast<std::int16_t>(file[at] | file[at + 1] << 8)) / 32768);
    }
    check_segments(transcriber.transcribe(Audio::from_samples(samples, 16'000), options), flags);

    auto transcription = transcriber.transcribe(Audio::from_bytes(file), options);
    CHECK(transcription.language_name() == "german");
    const Bytes cues = written("transcribe --model whisper a.wav "s + flags, "a.vtt");
    CHECK(write_subtitles(transcription.collect(), Subtitles::Vtt) == std::string(cues.begin(), cues.end()));
    CHECK(contains(write_subtitles({{1, 2.5, "Hi"}}, Subtitles::Srt), "00:00:01,000 --> 00:00:02,500\nHi"));

    CHECK(ERROR_OF(transcriber.transcribe(Audio::open(tiny("absent.wav")))).status() == Status::NotFound);
    CHECK(ERROR_OF(transcriber.transcribe(Audio::from_bytes({1, 2, 3}))).status() != Status::Internal);
    CHECK(ERROR_OF(transcriber.transcribe(Audio::from_samples({0}, 0))).status() != Status::Internal);
}
