// A conversation with a language model.

import { call, events } from "./api.js";
import { byId, duration, element, errorLine, note, rounded } from "./dom.js";

const composer = byId("composer");
let model;
let history = [];
/** Aborts the answer that is under way, if there is one. */
let answering;

function chatRequest(text) {
  const { system, temperature, max_tokens } = composer.elements;
  const numbers = [temperature, max_tokens].filter((it) => it.value).map((it) => [it.name, it.valueAsNumber]);
  const body = { model: model.id, stream: true, stream_options: { include_usage: true } };
  Object.assign(body, Object.fromEntries(numbers));
  if (!model.chat && !model.encoder_decoder) return ["v1/completions", { ...body, prompt: text }];
  const opening = system.value.trim() ? [{ role: "system", content: system.value }] : [];
  // A model that was not trained to chat takes each text by itself.
  const earlier = model.chat ? [...opening, ...history] : [];
  return ["v1/chat/completions", { ...body, messages: [...earlier, { role: "user", content: text }] }];
}

/** Keeps the end of the conversation in view through a change, unless the user has scrolled away from it. */
function following(change) {
  const scroller = byId("scroller");
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

const withCodeBlocks = (text) =>
  text.split(/\n*^```[^`\n]*$\n*/m).map((part, index) => (index % 2 ? element("pre", "", part) : part));

function setAnswering(controller) {
  const hadFocus = [byId("send"), byId("stop")].includes(document.activeElement);
  answering = controller;
  [byId("send").hidden, byId("stop").hidden] = [Boolean(controller), !controller];
  if (hadFocus) byId(controller ? "stop" : "send").focus();
}

/** Gives each piece of an answer to `take`, and then a line on how it went. */
async function streamAnswer(text, take, signal) {
  const start = performance.now();
  let first, finish, tokens;
  for await (const { choices: [choice], usage } of events(await call(...chatRequest(text), signal))) {
    const piece = choice?.delta?.content ?? choice?.text;
    if (piece) take(piece);
    if (piece || usage) first ??= performance.now();
    finish = choice?.finish_reason ?? finish;
    tokens = usage?.completion_tokens ?? tokens;
  }
  const rate = (1000 * tokens) / (performance.now() - start);
  const wait = duration((first - start) / 1000).join(" ");
  const ending = finish === "length" ? " · cut at the limit" : "";
  return `${tokens} tokens · ${rounded(rate)} a second · first after ${wait}${ending}`;
}

async function send(event) {
  event.preventDefault();
  const [input, conversation] = [composer.elements.message, history];
  const text = input.value;
  if (answering || !text.trim()) return;
  const output = element("div", "text");
  const turn = element("div", "assistant", output);
  [input.value, turn.ariaBusy] = ["", "true"];
  byId("turns").append(element("div", "user", text), turn);
  turn.scrollIntoView();
  setAnswering(new AbortController());
  let [answer, frame] = ["", undefined];
  // Pieces may come faster than a long text can be laid out, so it is done once for each frame.
  const draw = () => {
    frame = undefined;
    following(() => output.replaceChildren(...withCodeBlocks(answer)));
  };
  const take = (piece) => {
    answer += piece;
    frame ??= requestAnimationFrame(draw);
  };
  const outcome = await streamAnswer(text, take, answering.signal).then(
    (summary) => note(summary),
    (error) => (error.name === "AbortError" ? note("Stopped") : errorLine(error)),
  );
  cancelAnimationFrame(frame);
  draw();
  if (outcome.className === "error" && !answer) input.value ||= text;
  else conversation.push({ role: "user", content: text }, { role: "assistant", content: answer });
  following(() => turn.append(outcome));
  turn.ariaBusy = "false";
  setAnswering(undefined);
}

function clearChat() {
  answering?.abort();
  history = [];
  byId("turns").replaceChildren();
}

/** Begins anew with another model. */
export function resetChat(chosen) {
  model = chosen;
  clearChat();
  byId("system").hidden = !model.chat;
  const [title, hint] = model.chat
    ? ["Ask anything", "Write a message"]
    : model.encoder_decoder
      ? ["Turn one text into another", "A text to summarise or translate, or an instruction"]
      : ["Begin a text", "The model will continue what you write"];
  byId("welcome").querySelector("h2").textContent = title;
  composer.elements.message.placeholder = hint;
}

function showSettings(isShown) {
  [byId("settings").hidden, byId("adjust").ariaExpanded] = [!isShown, String(isShown)];
}

composer.addEventListener("submit", send);
// A browser cannot point at a wrong setting that is hidden.
composer.addEventListener("invalid", () => showSettings(true), { capture: true });
composer.elements.message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});
byId("adjust").addEventListener("click", () => showSettings(byId("settings").hidden));
byId("clear").addEventListener("click", clearChat);
byId("stop").addEventListener("click", () => answering?.abort());
document.addEventListener("keydown", (event) => event.key === "Escape" && answering?.abort());
