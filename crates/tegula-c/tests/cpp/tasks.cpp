// Loading, and the tasks that give their results at once.
#include "tasks.hpp"

#include <cmath>
#include <thread>

using namespace tegula;
using namespace tegula::models;
using namespace std::string_literals;
using Sizes = std::vector<std::size_t>;

namespace {

const char* const LONG_TEXT = "a b c d e f g h i j k l m n o p q r s t u v w x y z";

Bytes image(const std::string& name) { return read_file(tiny(name)); }

void check_vectors(const Embeddings& embeddings, const std::string& arguments) {
    Floats expected;
    const Json::Value rows = command("embed " + arguments)["embeddings"];
    for (const auto& row : rows) {
        for (const auto& value : row) expected.push_back(value.asFloat());
    }
    CHECK(embeddings.vectors.sizes() == Longs{rows.size(), rows[0].size()});
    CHECK(embeddings.vectors.to_vector<float>() == expected);
}

void check_labels(const std::vector<Classification>& answers, const std::string& arguments) {
    pair_up(answers, command("classify --top 1000 " + arguments), [](const auto& answer, const auto& labels) {
        pair_up(answer.labels, labels, [](const Label& label, const auto& expected) {
            CHECK(label.name == expected["label"].asString());
            CHECK(label.score == expected["score"].asFloat());
        });
    });
}

/// The command counts characters, and C++ bytes.
template <class Span>
void check_span(const Span& span, const Json::Value& expected, const std::string& whole) {
    CHECK(span.text == expected["text"].asString());
    CHECK(span.score == expected["score"].asFloat());
    CHECK(whole.substr(span.start, span.end - span.start) == span.text);
    unsigned characters = 0;
    for (const char byte : whole.substr(0, span.start)) characters += (byte & 0xc0) != 0x80;
    CHECK(characters == expected["start"].asUInt());
}

void check_objects(const std::vector<std::vector<Detection>>& found, const std::string& arguments) {
    pair_up(found, command("detect " + arguments), [](const auto& objects, const auto& list) {
        pair_up(objects, list, [](const Detection& it, const auto& expected) {
            CHECK(it.label == expected["label"].asString());
            CHECK(it.score == expected["score"].asFloat());
            Floats edges;
            for (const char* edge : {"xmin", "ymin", "xmax", "ymax"}) edges.push_back(expected["box"][edge].asFloat());
            CHECK(Floats{it.bounds.xmin, it.bounds.ymin, it.bounds.xmax, it.bounds.ymax} == edges);
        });
    });
}

/// The message of what a C function returned.
std::string message(TegulaError* error) { return ERROR_OF(detail::check(error)).what(); }

} // namespace

TEST_CASE("a model that cannot be loaded says why") {
    CHECK(task_of(tiny("tag")) == "tag");
    CHECK(ERROR_OF(Tagger::load(tiny("absent"))).status() == Status::NotFound);
    CHECK(contains(ERROR_OF(Detector::load(tiny("tag"))).what(), "Tagger"));
    CHECK(ERROR_OF(read_file(tiny("absent"))).status() == Status::NotFound);
    CHECK(ERROR_OF(read_file(tiny("tag"))).status() == Status::Io);

    LoadOptions named, absent, elsewhere;
    named.revision = "main";
    named.offline = true;
    CHECK(contains(ERROR_OF(Tagger::load(tiny("tag"), named)).what(), "has no revision"));
    CHECK(contains(ERROR_OF(Tagger::load("nobody/nothing", named)).what(), "nobody/nothing at main"));
    absent.file = "other.safetensors";
    CHECK(contains(ERROR_OF(Tagger::load(tiny("tag"), absent)).what(), "other.safetensors"));
    elsewhere.device = Device::Cuda(99);
    CHECK(ERROR_OF(Tagger::load(tiny("tag"), elsewhere)).status() == Status::Unavailable);
}

TEST_CASE("texts and images are embedded as by the command") {
    auto embedder = Embedder::load(tiny("embed"));
    CHECK((embedder.takes_texts() && !embedder.takes_images()));
    const Embeddings plain = embedder.embed({"a b", LONG_TEXT});
    check_vectors(plain, "--model embed 'a b' '"s + LONG_TEXT + "' 2>/dev/null");
    CHECK(plain.truncated == Sizes{1});
    CHECK(plain.token_counts == Sizes{4, embedder.max_length()});
    CHECK(embedder.embed({"a\0 b c"s}).token_counts == Sizes{5});
    CHECK(embedder.embed(std::vector<std::string>{}).token_counts.empty());

    EmbedOptions options;
    options.prompt = "q ";
    options.normalize = true;
    embedder.set_pooling(Pooling::Max);
    embedder.set_max_length(5);
    const auto flags = "--prompt 'q ' --normalize --pooling max --max-length 5";
    check_vectors(embedder.embed({"a b c d"}, options), "--model embed 'a b c d' 2>/dev/null "s + flags);

    LoadOptions small;
    small.quantize = Quantization::Int4;
    small.device = Device::Cpu;
    small.threads = 1;
    check_vectors(Embedder::load(tiny("embed"), small).embed({"a b"}), "--model embed --quantize int4 'a b'");
    check_vectors(Embedder::load(tiny("clip")).embed({image("a.png"), "a cat"}), "--model clip a.png 'a cat'");
}

TEST_CASE("texts, pairs and images are classified as by the command") {
    const auto classifier = Classifier::load(tiny("classify"));
    CHECK(!(classifier.takes_images() || classifier.takes_labels() || classifier.needs_labels()));
    check_labels(classifier.classify(std::vector<std::string>{"a b", "c"}), "--model classify 'a b' c");
    check_labels(classifier.classify({{"a b", "c"}}), "--model classify --query 'a b' c");
    check_labels(Classifier::load(tiny("vision")).classify({image("a.png")}), "--model vision a.png");

    const auto answers = classifier.classify({"a", LONG_TEXT});
    CHECK((!answers[0].truncated && answers[1].truncated));
    CHECK(answers[0].token_count == 3);
    const auto& labels = answers[0].labels;
    CHECK(labels[0].score / labels[1].score == doctest::Approx(std::exp(labels[0].logit - labels[1].logit)));

    const auto judge = Classifier::load(tiny("nli"));
    check_labels(judge.classify_among({"a b"}, {{"x", "y"}}), "--model nli --labels x,y 'a b'");
    const auto flags = "--model nli --labels x,y --template 'z {}' --multi-label 'a b'";
    check_labels(judge.classify_among({"a b"}, {{"x", "y"}, "z {}", true}), flags);
    CHECK(ERROR_OF(judge.classify_among({"a b"}, {})).status() == Status::InvalidArgument);

    const auto ranking = Classifier::load(tiny("rerank")).rerank("q", {"a", "b c", "d"});
    pair_up(ranking, command("rerank --model rerank q a 'b c' d"), [](const Ranked& it, const auto& expected) {
        CHECK(it.index == expected["index"].asUInt());
        CHECK(it.score == expected["score"].asFloat());
    });
}

TEST_CASE("spans are those of the command, in bytes") {
    const std::string text = "é 猫 c d e f g h i j k l m n o p q r 🦀 t u v w x y z";
    const auto tagger = Tagger::load(tiny("tag"));
    pair_up(
        tagger.tag({text, text}), command("tag --model tag '" + text + "' '" + text + "'"), [&](auto& all, auto& list) {
            CHECK(all.size() > 1);
            pair_up(all, list, [&](const Entity& entity, const auto& expected) {
                CHECK(entity.label == expected["label"].asString());
                check_span(entity, expected, text);
            });
        }
    );

    const auto answerer = Answerer::load(tiny("answer"));
    const auto arguments = "answer --model answer w --context '" + text + "'";
    CHECK(answerer.answer("w", text).start > 0);
    check_span(answerer.answer("w", text), command(arguments), text);
    check_span(answerer.answer_or_abstain("w", text), command(arguments + " --allow-no-answer"), text);
}

TEST_CASE("objects and depths are those of the command") {
    const auto detector = Detector::load(tiny("detect"));
    const auto found = detector.detect({image("a.png"), image("b.png")}, {0.01F});
    check_objects(found, "--model detect --threshold 0.01 a.png b.png");
    const auto drawing = written("detect --model detect --threshold 0.01 b.png", "boxes.png");
    CHECK(draw_detections(image("b.png"), found[1], ImageFormat::Png) == drawing);
    CHECK(draw_detections(image("b.png"), {}, ImageFormat::Jpeg).at(0) == 0xff);
    CHECK(contains(ERROR_OF(detector.detect({image("a.png"), Bytes()})).what(), "input 1"));

    const auto owl = Detector::load(tiny("owl"));
    CHECK((owl.needs_labels() && !detector.needs_labels()));
    check_objects(owl.detect({image("a.png")}, {0.F, {"a", "b"}}), "--model owl --threshold 0 --labels a,b a.png");

    const DepthMap map = DepthEstimator::load(tiny("depth")).estimate(image("b.png"));
    const Json::Value expected = command("depth --model depth b.png");
    CHECK(map.values.sizes() == Longs{48, 48});
    CHECK(Floats{map.min, map.max} == Floats{expected["min"].asFloat(), expected["max"].asFloat()});
    CHECK(map.is_metric);
    CHECK(map.to_png() == written("depth --model depth b.png", "depth.png"));
}

TEST_CASE("threads share a task") {
    const auto embedder = Embedder::load(tiny("embed"));
    const auto embed = [&](std::size_t size) {
        return embedder.embed({{LONG_TEXT + size}}).vectors.to_vector<float>();
    };
    std::vector<Floats> results(4);
    std::vector<std::thread> threads;
    for (std::size_t i = 0; i < results.size(); ++i) threads.emplace_back([&, i] { results[i] = embed(8 * i); });
    for (auto& thread : threads) thread.join();
    for (std::size_t i = 0; i < results.size(); ++i) CHECK(results[i] == embed(8 * i));
}

TEST_CASE("a bad argument of a task is an error that names it") {
    auto classifier = Classifier::load(tiny("classify"));
    CHECK(contains(ERROR_OF(classifier.classify({"a", "\xff"})).what(), "inputs[1]: `text` is not UTF-8"));
    CHECK(contains(ERROR_OF(classifier.classify({static_cast<const char*>(nullptr)})).what(), "null"));

    const auto ignore = [](void*, const TegulaLabel*) {};
    const auto classify = [&](TegulaArgument inputs, TegulaOption option) {
        const TegulaOption options[] = {option, {}};
        return message(tegula_classifier_classify(classifier.get(), inputs, options, ignore, nullptr));
    };
    const TegulaArgument text = tegula_arg_text("a");
    CHECK(classify(text, {}).empty());
    CHECK(classify(text, {"lables", text}) == "lables: there is no such option");
    CHECK(classify(text, {"multi_label", tegula_arg_int(1)}) == "multi_label: expected a bool, but got 1");
    CHECK(classify(text, {"template", text}) == "template and multi_label need labels");
    CHECK(contains(classify(tegula_arg_text(nullptr), {}), "null"));
    CHECK(contains(classify(tegula_arg_sized_text(nullptr, 3), {}), "null"));
    CHECK(contains(classify(tegula_arg_list(nullptr, 2), {}), "null"));
    CHECK(contains(classify(tegula_arg_float(1), {}), "inputs: expected a text"));
    CHECK(message(tegula_classifier_classify(classifier.get(), text, nullptr, nullptr, nullptr)) == "`visit` is null");

    const Classifier heir = std::move(classifier);
    CHECK(classify(text, {}) == "`classifier` is null");
    TegulaTagger* tagger = nullptr;
    CHECK(message(tegula_tagger_load(nullptr, nullptr, &tagger)) == "`model` is null");
}
