// Transcribing speech.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "load.hpp"

namespace tegula::models {

/// A recording. It is not read or checked until it is transcribed.
class Audio {
public:
    /// A sound or video file, which is decoded piece by piece.
    static Audio open(std::string path) {
        Audio audio;
        audio.path_ = std::move(path);
        return audio;
    }

    /// The contents of such a file.
    static Audio from_bytes(Bytes file) {
        Audio audio;
        audio.file_ = std::move(file);
        return audio;
    }

    /// The samples of one channel, from -1 to 1, with `rate` of them in a second.
    static Audio from_samples(std::vector<float> samples, std::uint32_t rate) {
        Audio audio;
        audio.samples_ = std::move(samples);
        audio.rate_ = rate;
        return audio;
    }

private:
    friend class Transcriber;

    Audio() = default;

    TegulaArgument argument(detail::Call& call) const {
        if (rate_) return tegula_arg_bytes(samples_.data(), samples_.size() * sizeof(float));
        return path_ ? call(*path_) : call(file_);
    }

    std::optional<std::string> path_;
    Bytes file_;
    std::vector<float> samples_;
    std::optional<std::uint32_t> rate_;
};

struct TranscribeOptions {
    /// The language that is spoken, by its code or its English name. By default it is detected.
    std::optional<std::string> language{};
    /// Gives the text in English, whatever is spoken.
    std::optional<bool> translate{};
    /// A text that the model takes to have come before the recording, and whose spelling and style it then follows.
    std::optional<std::string> prompt{};
    /// Of the first try at each window, from 0 to 2. The default, 0, takes the likeliest tokens.
    std::optional<float> temperature{};
    /// The beams of the search, from 1 to 32.
    std::optional<std::size_t> beams{};
    /// Whether a window whose text is repetitive or unlikely is tried again at higher temperatures. By default it is.
    std::optional<bool> fallback{};
    /// Whether the model reads the text so far before each window.
    std::optional<bool> context{};
};

/// A stretch of speech, of about a sentence. The four figures at the end are those of its window of 30 seconds.
struct Segment {
    /// In seconds from the start of the recording.
    double start = 0;
    double end = 0;
    /// It begins with a space where the language has them, so the segments add up to the whole text.
    std::string text{};
    /// The tokens of the text, and the timestamps around them.
    std::vector<std::uint32_t> tokens{};
    float temperature = 0;
    float avg_logprob = 0;
    float compression_ratio = 0;
    float no_speech_prob = 0;
};

/// The segments of a recording, which are made as a loop asks for them. It may outlive its `Transcriber`.
class Transcription {
public:
    using iterator = detail::NextIterator<Transcription, Segment>;

    /// Takes ownership of a handle from the C API.
    explicit Transcription(TegulaTranscription* handle) noexcept : handle_(handle) {}

    /// The next segment, or none once the recording has ended or failed.
    std::optional<Segment> next() {
        std::optional<Segment> segment;
        const auto take = [&](const TegulaSegment* it) {
            segment = {
                it->start,       it->end,         detail::copy(it->text), {it->tokens, it->tokens + it->token_count},
                it->temperature, it->avg_logprob, it->compression_ratio,  it->no_speech_prob
            };
        };
        detail::visit<const TegulaSegment*>(tegula_transcription_next, take, get());
        return segment;
    }

    iterator begin() { return iterator(*this); }
    iterator end() { return {}; }

    /// All the segments that are still to come.
    std::vector<Segment> collect() { return {begin(), end()}; }

    /// The code of the language that is spoken, such as `de`.
    std::string language() const {
        return info([](auto it) { return detail::copy(it->language); });
    }

    /// Its English name, in lower case.
    std::string language_name() const {
        return info([](auto it) { return detail::copy(it->language_name); });
    }

    /// How many seconds have been transcribed.
    double progress() const {
        return info([](auto it) { return it->progress; });
    }

    /// The length of the recording in seconds, if the file states it. At the end it is always known.
    std::optional<double> duration() const {
        return info([](auto it) { return it->duration < 0 ? std::nullopt : std::optional(it->duration); });
    }

    const TegulaTranscription* get() const noexcept { return handle_.get(); }

private:
    template <class Read>
    std::invoke_result_t<Read, const TegulaTranscriptionInfo*> info(Read read) const {
        return detail::read_info<TegulaTranscriptionInfo>(tegula_transcription_info, get(), read);
    }

    detail::Owned<TegulaTranscription, tegula_transcription_free> handle_;
};

/// Turns speech into text, with a Whisper model. The tokens of threads that use it at once are batched together.
class Transcriber
    : public detail::Task<Transcriber, TegulaTranscriber, tegula_transcriber_load, tegula_transcriber_free> {
public:
    using Task::Task;

    /// The codes of the languages that the model knows, such as `en`.
    std::vector<std::string> languages() const {
        std::vector<std::string> codes;
        const auto add = [&](const TegulaString* code) { codes.push_back(detail::copy(code)); };
        detail::visit<const TegulaString*>(tegula_transcriber_languages, add, get());
        return codes;
    }

    /// Starts to transcribe a recording of any length. Unless the language is given, this reads up to the first sound.
    [[nodiscard]] Transcription transcribe(const Audio& audio, const TranscribeOptions& options = {}) const {
        detail::Call call;
        call.set("rate", audio.rate_).set("language", options.language).set("translate", options.translate);
        call.set("prompt", options.prompt).set("temperature", options.temperature).set("beams", options.beams);
        call.set("fallback", options.fallback).set("context", options.context);
        const TegulaArgument sound = audio.argument(call);
        return Transcription(
            detail::get<TegulaTranscription*>(tegula_transcriber_transcribe, get(), sound, call.options())
        );
    }
};

enum class Subtitles { Srt, Vtt };

/// The contents of a file with a cue for each segment.
inline std::string write_subtitles(const std::vector<Segment>& segments, Subtitles format) {
    detail::Call call;
    const auto list = call.list(segments, [&](const Segment& it) { return call.tuple(it.start, it.end, it.text); });
    return detail::get_string(tegula_write_subtitles, list, detail::name_of(format, {"srt", "vtt"}));
}

} // namespace tegula::models
