"""The page, in Chromium."""

import os
import re
import shutil

import numpy as np
import pytest
import sounds
import tiny
from harness import PATIENCE, Server, data_url, eventually, form
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=\"document.title='é'\"><b>&amp;</b>"
# A name may hold what a page, a URL or a metric's label would take for its own syntax.
ODD_NAME = '<i>"a\\b"/#?</i>'

expect.set_options(timeout=1000 * PATIENCE)


def write_parrot(folder):
    """A chat model that always answers with `MARKUP` and a block of code."""
    tiny.language_model(folder, chat_template=tiny.CHAT_TEMPLATE)
    tokens = [*f":{MARKUP}\n```js\n<hr>\n```".encode(), tiny.END_OF_TEXT]
    steps = [[tokens[:end], 1000] for end in range(2, len(tokens) + 1)]
    tiny.write_json(folder / "generation_config.json", sequence_bias=steps, eos_token_id=tiny.END_OF_TEXT)
    return folder


@pytest.fixture(scope="module")
def site(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    others = [token for token in range(258) if chr(token) not in "abcde "]
    endless = tiny.language_model(folder / "endless", chat_template=tiny.CHAT_TEMPLATE)
    tiny.write_json(endless / "generation_config.json", suppress_tokens=others, do_sample=True)
    own = {ODD_NAME: write_parrot(folder / "parrot"), "endless": endless, "a/b #": models["product"]}
    usual = {name: path for name, path in models.items() if path.is_dir()}
    with Server(*(f"{name}={path}" for name, path in (own | usual).items())) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("TEGULA_CHROMIUM") or shutil.which("chromium")
    assert chromium, "install Chromium, or give its path in TEGULA_CHROMIUM"
    # The browser itself would look up its maker's hosts.
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    # A microphone that beeps.
    flags += ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or if the page tries what its Content-Security-Policy forbids."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        yield page
        assert not faults


def choose(page, site, model):
    page.goto(site.url)
    page.get_by_label("Model", exact=True).select_option(model)


def say(page, text):
    page.get_by_role("textbox", name="Message", exact=True).fill(text)
    with page.expect_request(re.compile("/completions$")) as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def give_images(page, *seeds):
    files = [{"name": f"<b>{seed}.png", "mimeType": "image/png", "buffer": tiny.png(seed, 200)} for seed in seeds]
    page.locator("[type=file]:visible").set_input_files(files)
    return [data_url(file["buffer"]) for file in files]


def saved(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link).click()
    return download.value.path().read_bytes()


def scores(page):
    rows = page.locator(".result li:visible")
    expect(rows.first).to_be_visible()
    return [(row.locator("span").first.inner_text(), float(row.locator("b").inner_text())) for row in rows.all()]


def approximately(rows):
    return [(name, pytest.approx(score, abs=1e-3)) for name, score in sorted(rows, key=lambda row: -row[1])]


def test_a_chat_keeps_its_history_and_all_text_stays_text(page, site):
    choose(page, site, ODD_NAME)
    say(page, MARKUP)
    expect(page.locator(".assistant .note")).to_contain_text("tokens")
    assert page.locator(".user").text_content() == MARKUP
    assert page.locator(".assistant .text").text_content() == f"{MARKUP}<hr>"
    assert page.locator(".assistant pre").text_content() == "<hr>"
    assert page.locator("#turns :is(img, b, hr), i").count() == 0 and page.title() == "Tegula"

    page.get_by_role("button", name="Settings").click()
    page.get_by_label("System message").fill("Be brief")
    page.get_by_label("Most tokens").fill("4")
    sent = say(page, "More")
    assert [it["content"] for it in sent["messages"]] == ["Be brief", MARKUP, f"{MARKUP}\n```js\n<hr>\n```", "More"]
    expect(page.locator(".assistant").last).to_contain_text(re.compile("^<img4 tokens.*cut at the limit"))
    expect(page.locator("#throughput .note")).to_have_text(re.compile(r"^[1-9]\d+ tokens so far"))

    page.get_by_role("button", name="Clear").click()
    assert len(say(page, "Anew")["messages"]) == 2


@pytest.mark.parametrize("means", ["button", "key"])
def test_an_answer_streams_and_shows_in_the_figures_until_it_is_stopped(page, site, means):
    choose(page, site, "endless")
    say(page, "Go")
    expect(page.locator(".assistant .text")).to_have_text(re.compile(r"\S"))
    expect(page.locator("#queue .note")).to_have_text("1 running")
    expect(page.locator("#throughput .figure")).to_have_text(re.compile(r"^(?!0 )[\d.,]+ tokens/s"))
    expect(page.locator("#latency .figure")).to_have_text(re.compile(r"^[\d.,]+ m?s"))
    expect(page.locator("#cache .figure")).to_have_text(re.compile(r"^[1-9][\d,]* pages"))
    page.get_by_role("button", name="Stop").click() if means == "button" else page.keyboard.press("Escape")
    expect(page.locator(".assistant .note")).to_have_text("Stopped")
    eventually(lambda: site.is_idle("endless"))
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def test_a_model_without_a_template_continues_a_text_and_an_error_loses_nothing(page, site):
    choose(page, site, "base")
    long = "a" * 70
    assert say(page, long)["prompt"] == long
    expect(page.locator(".assistant .error")).to_contain_text("70 tokens")
    expect(page.get_by_role("textbox", name="Message", exact=True)).to_have_value(long)
    say(page, "a")
    expect(page.locator(".assistant .note")).to_contain_text("tokens")


def test_texts_are_compared_and_ranked(page, site):
    query, texts = "a b c", ["x y", "a b c", "<u>d</u>"]
    vectors = np.array(
        [it["embedding"] for it in site.ask("/v1/embeddings", {"model": "embed", "input": texts}).json["data"]]
    )
    cosines = vectors @ vectors[1] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[1])
    ranked = site.ask("/v1/rerank", {"query": query, "documents": texts}).json["results"]
    relevances = [(texts[it["index"]], it["relevance_score"]) for it in ranked]
    for model, wanted in [("embed", zip(texts, cosines, strict=True)), ("rerank", relevances)]:
        choose(page, site, model)
        page.locator("[name=documents]:visible").fill("\n\n".join(texts))
        page.locator("[name=query]:visible").fill(query)
        page.keyboard.press("Enter")
        assert scores(page) == approximately(wanted)


def test_a_text_and_an_image_are_classified(page, site):
    def labels(model, given):
        (best,) = site.ask("/v1/classifications", {"model": model, "input": [given]}).json["data"]
        return approximately((it["label"], it["score"]) for it in best)

    choose(page, site, "classify")
    page.locator("[name=text]:visible").fill("a " * 40)
    page.get_by_role("button", name="Classify").click()
    assert scores(page) == labels("classify", "a " * 40)
    expect(page.locator(".result:visible")).to_contain_text("cut to the length")

    choose(page, site, "vision")
    give_images(page, 0)
    assert scores(page) == labels("vision", page.get_by_alt_text("The chosen image").get_attribute("src"))


def test_an_encoder_decoder_takes_each_text_by_itself(page, site):
    choose(page, site, "t5")
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("Most tokens").fill("4")
    for count, text in enumerate("ab", 1):
        assert say(page, text)["messages"] == [{"role": "user", "content": text}]
        expect(page.locator(".assistant .note")).to_have_count(count)


def test_given_labels_are_scored(page, site):
    choose(page, site, "nli")
    page.locator("[name=text]:visible").fill("a b")
    page.locator("[name=labels]:visible").fill("a, <i>b</i>,")
    page.get_by_label("Several may hold").check()
    page.get_by_role("button", name="Classify").click()
    request = {"model": "nli", "input": "a b", "labels": ["a", "<i>b</i>"], "multi_label": True}
    (best,) = site.ask("/v1/classifications", request).json["data"]
    assert scores(page) == approximately((it["label"], it["score"]) for it in best)


def test_clip_compares_images_and_classifies_them(page, site):
    choose(page, site, "clip")
    page.get_by_role("button", name="Compare images").click()
    page.locator("[name=query]:visible").fill("a cat")
    images = give_images(page, 0, 1)
    answer = site.ask("/v1/embeddings", {"model": "clip", "input": ["a cat", *images]}).json
    text, *others = (it["embedding"] / np.linalg.norm(it["embedding"]) for it in answer["data"])
    assert scores(page) == approximately((f"<b>{seed}.png", text @ other) for seed, other in enumerate(others))
    page.get_by_role("navigation").get_by_role("button", name="Classify").click()
    page.locator("[name=labels]:visible").fill("cat, dog")
    give_images(page, 0)
    assert {label for label, _ in scores(page)} == {"cat", "dog"}


@pytest.mark.parametrize("model, labels", [("detect", None), ("owl", ["a cat", "a chair"])])
def test_boxes_are_drawn_where_the_objects_are(page, site, model, labels):
    choose(page, site, model)
    page.get_by_label("Threshold").fill("0")
    request = {"model": model, "input": give_images(page, 0), "threshold": 0, "labels": labels}
    (found,) = site.ask("/v1/detections", request).json["data"]
    expect(page.locator(".box")).to_have_count(len(found))
    image, box = page.locator("figure img").bounding_box(), page.locator(".box").last.bounding_box()
    x, y = box["x"] - image["x"], box["y"] - image["y"]
    wanted = np.clip(list(found[0]["box"].values()), 0, 200)
    assert [x, y, x + box["width"], y + box["height"]] == pytest.approx(wanted, abs=1)
    expect(page.locator(".box").last).to_contain_text(found[0]["label"])


def test_a_depth_map_is_shown_and_saved(page, site):
    choose(page, site, "depth")
    (wanted,) = site.ask("/v1/depths", {"input": give_images(page, 0)}).json["data"]
    expect(page.get_by_alt_text("Its depth")).to_have_js_property("naturalWidth", 200)
    assert data_url(saved(page, "Save the map")) == wanted["png"]


def test_spans_are_marked_by_their_characters(page, site):
    text = "🙂🙂 a <i>b</i> c d e f g"
    choose(page, site, "tag")
    page.locator("[name=text]:visible").fill(text)
    page.get_by_role("button", name="Tag").click()
    (entities,) = site.ask("/v1/tags", {"input": text}).json["data"]
    assert entities
    expect(page.locator("mark")).to_have_text([it["text"] + it["label"] for it in entities])

    choose(page, site, "answer")
    page.locator("[name=question]").fill("q")
    page.locator("[name=context]").fill(text)
    page.get_by_role("button", name="Answer").click()
    (found,) = site.ask("/v1/answers", {"input": {"question": "q", "context": text}}).json["data"]
    expect(page.locator("mark")).to_have_text(found["text"])
    expect(page.locator(".passage")).to_have_text(text)


def give_sound(page, file):
    page.locator("[name=sound]").set_input_files({"name": "a.wav", "mimeType": "audio/wav", "buffer": file})


def test_a_file_is_transcribed_and_its_subtitles_are_the_servers(page, site):
    def answer(kind):
        return site.ask("/v1/audio/transcriptions", *form(file=sounds.wav(40), response_format=kind))

    choose(page, site, "whisper")
    give_sound(page, sounds.wav(40))
    expect(page.locator(".result .note:visible")).to_contain_text("0:40 of sound")
    texts = [it["text"].strip() for it in answer("verbose_json").json["segments"]]
    assert page.locator(".segments span").all_text_contents() == texts
    for kind in ("srt", "vtt"):
        assert saved(page, f"Save .{kind}") == answer(kind).body


def test_segments_show_as_they_come_and_outlive_a_stop(page, site):
    choose(page, site, "whisper")
    give_sound(page, sounds.flac(14_000))
    expect(page.locator(".segments li").first).to_be_visible()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".result .note:visible")).to_have_text("Stopped")
    assert saved(page, "Save .srt").startswith(b"1\n00:00:")
    eventually(lambda: site.is_idle("whisper"))


def test_a_recording_is_sent_as_wav(page, site):
    choose(page, site, "whisper")
    before = site.metric("audio_seconds_total", "whisper")
    page.get_by_role("button", name="Record").click()
    expect(page.get_by_role("button", name="Finish")).to_be_enabled()
    page.wait_for_timeout(1500)
    page.get_by_role("button", name="Finish").click()
    expect(page.locator(".result .note:visible")).to_contain_text("of sound")
    size = page.locator("[name=sound]").evaluate("input => input.files[0].size")
    assert site.metric("audio_seconds_total", "whisper") - before == pytest.approx((size - 44) / 32_000)


def test_a_tensor_model_shows_its_inputs_and_outputs(page, site):
    choose(page, site, "a/b #")
    expect(page.locator("table").first.locator("td")).to_have_text(["a", "FP32", "[-1, 2]", "b", "FP32", "[2, -1]"])
    expect(page.locator("table").last).to_contain_text("negated")


def test_nothing_is_wider_than_a_phone(page, site):
    page.set_viewport_size({"width": 320, "height": 600})
    for model in ["clip", "vision", "whisper", "owl", "a/b #", ODD_NAME]:
        choose(page, site, model)
        if model == ODD_NAME:
            say(page, "w" * 200)
            expect(page.locator(".assistant .note")).to_be_in_viewport()
            expect(page.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
        expect(page.locator("#figures")).to_be_in_viewport(ratio=1)
        overflows = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
        assert page.locator("html, main, #scroller, #figures").evaluate_all(overflows) == 0, model


def test_the_key_is_asked_for_and_a_lost_server_is_shown(page, serve):
    with serve(["embed"], "--api-key=secret") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("guess")
        page.keyboard.press("Enter")
        expect(page.locator(".error")).to_contain_text("the key is wrong")
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("Ready")
        page.reload()
        page.get_by_role("button", name="Compare").click()
        assert len(scores(page)) == 3
    expect(page.get_by_role("status")).to_have_text("No connection")
