// Transcribes a file or a recording, and shows the segments as they come.

import { call, events } from "./api.js";
import { button, byId, download, duration, element, errorLine, note } from "./dom.js";
import { onFile, onSubmit, stop, submitFiles } from "./forms.js";
import { record } from "./microphone.js";

const form = byId("transcribe");
const player = form.querySelector("audio");
/** Ends the recording that is under way, if there is one. */
let finishRecording;

/** As 01:02:03.456. */
const timestamp = (seconds) => new Date(Math.round(1000 * seconds)).toISOString().slice(11, 23);
/** As 2:03, or 1:02:03. */
const clock = (seconds) => timestamp(seconds).slice(0, 8).replace(/^00:0?|^0/, "");

/** Links that save the transcript as it is so far. */
function files(segments, stem) {
  const cues = segments.map(({ start, end, delta }) => [
    `${timestamp(start)} --> ${timestamp(end)}`,
    delta.replace(/[ \p{Cc}]+/gu, " ").trim(),
  ]);
  const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  // SubRip has no escapes, but a word joiner is unseen, and spoils a tag or an arrow.
  const spoiled = (text) => text.replace(/<|\{(?=\\)|--(?=>)/g, "$&\u2060");
  const contents = {
    txt: cues.map(([, text]) => `${text}\n`),
    srt: cues.map(([times, text], index) => `${index + 1}\n${times.replaceAll(".", ",")}\n${spoiled(text)}\n\n`),
    vtt: ["WEBVTT\n\n", ...cues.map(([times, text]) => `${times}\n${escaped(text)}\n\n`)],
  };
  return Object.entries(contents).map(([ending, parts]) => {
    const url = `data:text/plain;charset=utf-8,${encodeURIComponent(parts.join(""))}`;
    return download(`Save .${ending}`, `${stem}.${ending}`, url);
  });
}

function row({ start, delta }) {
  const play = button(clock(start), () => {
    player.currentTime = start;
    // The server reads formats that a browser may not.
    player.play().catch(() => {});
  });
  return element("li", "", play, Object.assign(element("span", "", delta.trim()), { dir: "auto" }));
}

/** Gives each segment to `take`, and then a line on how it went. */
async function transcribe({ sound, language, translate }, model, signal, take) {
  const [body, start] = [new FormData(), performance.now()];
  const fields = { model: model.id, stream: true, language: language.value.trim(), file: sound.files[0] };
  for (const [name, value] of Object.entries(fields)) body.set(name, value);
  const path = translate.checked ? "v1/audio/translations" : "v1/audio/transcriptions";
  let done;
  for await (const event of events(await call(path, body, signal))) {
    if (event.type === "transcript.text.delta") take(event);
    else done = event;
  }
  const found = done.text ? done.language.replace(/^./, (first) => first.toUpperCase()) : "No speech";
  return `${found} · ${clock(done.duration)} of sound in ${duration((performance.now() - start) / 1000).join(" ")}`;
}

onSubmit("transcribe", async (fields, { model, signal, show }) => {
  const [file] = fields.sound.files;
  URL.revokeObjectURL(player.src);
  Object.assign(player, { src: URL.createObjectURL(file), hidden: false });
  const [segments, list, actions] = [[], element("ol", "segments"), element("div", "actions", note("Listening"))];
  show([actions, list]);
  const take = (segment) => {
    segments.push(segment);
    list.append(row(segment));
    actions.replaceChildren(note(`Listening · at ${clock(segment.end)}`));
  };
  // What has come before a stop or an error is kept.
  const outcome = await transcribe(fields, model, signal, take).then(note, (error) =>
    error.name === "AbortError" ? note("Stopped") : errorLine(error),
  );
  actions.replaceChildren(outcome, ...(segments.length ? files(segments, file.name.replace(/\.[^.]*$/, "")) : []));
  return [actions, list];
});
onFile("transcribe");
byId("halt").addEventListener("click", () => stop(form));

function setRecording(finish) {
  finishRecording = finish;
  Object.assign(byId("record"), { textContent: finish ? "Finish" : "Record", ariaPressed: String(Boolean(finish)) });
}

byId("record").addEventListener("click", async ({ currentTarget }) => {
  const finish = finishRecording;
  currentTarget.disabled = true;
  try {
    setRecording(finish ? undefined : await record());
    if (finish) submitFiles(form.elements.sound, [await finish()]);
    // The user may have gone to another model while the browser asked for the microphone.
    else if (form.hidden) resetSpeech();
  } catch (error) {
    form.querySelector(".result").replaceChildren(errorLine(error));
  }
  currentTarget.disabled = false;
});

/** Falls silent, and lets go of the microphone. */
export function resetSpeech() {
  player.pause();
  finishRecording?.().catch(() => {});
  setRecording(undefined);
}
