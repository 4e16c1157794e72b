// Whatever a model or a user wrote goes into the page as a text node, and never as markup.

const POLL_MS = 1000;
/** How many readings of the metrics are kept: about a minute. */
const READINGS = 60;
const TASKS = { generate: "Generate", embed: "Embed", rerank: "Rerank", classify: "Classify", tensors: "Tensors" };

const byId = (id) => document.getElementById(id);
const rounded = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
const duration = (seconds) => (seconds < 1 ? [rounded(seconds * 1000), "ms"] : [rounded(seconds), "s"]);
const lines = (text) => text.split("\n").filter((line) => line.trim());

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

let models = [];
let model;

// The server

let key = sessionStorage.getItem("key");

class Refusal extends Error {
  constructor(status, body) {
    super(body?.error?.message ?? body?.error ?? `the server answered with status ${status}`);
    this.status = status;
  }
}

/** Paths are relative, so that the page also works under a proxy's prefix. */
async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  throw new Refusal(response.status, await response.json().catch(() => null));
}

const ask = async (path, body) => (await call(path, body)).json();

/** The data of each server-sent event, up to the one that ends the stream. */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const complete = (rest + read.value).split("\n");
    rest = complete.pop();
    for (const line of complete.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Refusal(response.status, event);
      yield event;
    }
  }
  throw new Error("the server broke off the answer");
}

const errorLine = (error) => element("p", "error", `Error: ${error.message}`);

// Chat

const composer = byId("composer");
let history = [];
/** Aborts the answer that is under way, if there is one. */
let answering;

function chatRequest(text) {
  const { system, temperature, max_tokens } = composer.elements;
  const numbers = [temperature, max_tokens].filter((it) => it.value).map((it) => [it.name, it.valueAsNumber]);
  const body = { model: model.id, stream: true, stream_options: { include_usage: true } };
  Object.assign(body, Object.fromEntries(numbers));
  if (!model.chat) return ["v1/completions", { ...body, prompt: text }];
  const opening = system.value.trim() ? [{ role: "system", content: system.value }] : [];
  return ["v1/chat/completions", { ...body, messages: [...opening, ...history, { role: "user", content: text }] }];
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
    (summary) => element("p", "note", summary),
    (error) => (error.name === "AbortError" ? element("p", "note", "Stopped") : errorLine(error)),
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

// The other tasks

/** Shows what `run` makes of a form's fields. Only the latest submission counts, and only for its own model. */
function onSubmit(id, run) {
  const form = byId(id);
  let latest;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const asked = model;
    [latest, form.ariaBusy] = [event, "true"];
    const shown = await run(form.elements).catch((error) => [errorLine(error)]);
    if (latest !== event) return;
    form.ariaBusy = "false";
    if (asked === model) form.querySelector(".result").replaceChildren(...shown);
  });
}

/** Each row is a name and a score. Bars run from 0 to 1. */
function ranking(rows, { truncated }) {
  const items = rows.toSorted((a, b) => b[1] - a[1]).map(([name, score]) => {
    const bar = element("span", "bar");
    bar.style.setProperty("--share", `${100 * Math.min(Math.max(score, 0), 1)}%`);
    return element("li", "", element("span", "", name), element("b", "", score.toFixed(3)), bar);
  });
  const warning = element("p", "note", "Some text was cut to the length that the model reads.");
  return [element("ol", "", ...items), ...(truncated?.length ? [warning] : [])];
}

function cosine(a, b) {
  const dot = (x, y) => x.reduce((sum, value, index) => sum + value * y[index], 0);
  return dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
}

onSubmit("embed", async ({ query, documents }) => {
  const texts = lines(documents.value);
  const answer = await ask("v1/embeddings", { model: model.id, input: [query.value, ...texts] });
  const [first, ...others] = answer.data.map((it) => it.embedding);
  return ranking(texts.map((text, index) => [text, cosine(first, others[index])]), answer);
});

onSubmit("rerank", async ({ query, documents }) => {
  const texts = lines(documents.value);
  const answer = await ask("v1/rerank", { model: model.id, query: query.value, documents: texts });
  return ranking(answer.results.map((it) => [texts[it.index], it.relevance_score]), answer);
});

async function classify(input) {
  const answer = await ask("v1/classifications", { model: model.id, input: [input] });
  return ranking(answer.data[0].map((it) => [it.label, it.score]), answer);
}

onSubmit("classify-text", ({ text }) => classify(text.value));

onSubmit("classify-image", async ({ image }) => {
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    Object.assign(reader, { onload: resolve, onerror: () => reject(reader.error) }).readAsDataURL(image.files[0]);
  });
  Object.assign(image.form.querySelector("img"), { src: reader.result, hidden: false });
  return classify(reader.result);
});
byId("classify-image").addEventListener("change", ({ currentTarget }) => currentTarget.requestSubmit());

function tensorTable(caption, tensors) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = tensors.map(({ name, datatype, shape }) => row("td", [name, datatype, `[${shape.join(", ")}]`]));
  return element("table", "", element("caption", "", caption), row("th", ["Name", "Type", "Shape"]), ...rows);
}

onSubmit("tensors", async () => {
  const url = new URL(`v2/models/${encodeURIComponent(model.id)}`, location);
  const { inputs, outputs } = await ask(url);
  return [tensorTable("Inputs", inputs), tensorTable("Outputs", outputs), element("pre", "", `POST ${url}/infer`)];
});

// Figures

/** The latest readings of the chosen model's metrics, oldest first. */
let readings = [];

/** The model's series by name. A histogram is a list of upper bounds, each with the count up to it. */
function readMetrics(text) {
  const reading = { time: performance.now() / 1000 };
  const series = /^tegula_(\w+?)(?:_total|_bucket)?\{(.*)\} (\S+)$/gm;
  for (const [, name, written, value] of text.matchAll(series)) {
    const pairs = [...written.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)];
    const unescaped = (label) => label.replace(/\\(.)/g, (_, next) => (next === "n" ? "\n" : next));
    const labels = Object.fromEntries(pairs.map(([, key, label]) => [key, unescaped(label)]));
    if (labels.model !== model.id) continue;
    if (labels.le) (reading[name] ??= []).push([Number(labels.le.replace("Inf", "Infinity")), Number(value)]);
    else reading[name] = Number(value);
  }
  return reading;
}

/** As Prometheus estimates it, over what was observed since the `earlier` histogram. Nothing if that is nothing. */
function quantile(share, histogram, earlier) {
  const buckets = histogram.map(([bound, count], index) => [bound, count - (earlier?.[index][1] ?? 0)]);
  const rank = share * buckets.at(-1)[1];
  if (rank <= 0) return undefined;
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, within]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return high === Infinity ? low : low + ((high - low) * (rank - below)) / (within - below);
}

/** `at` gives the figure's value at one of the readings, from that and one a few seconds older. */
function showFigure(id, at, describe) {
  const values = readings.map((reading, index) => at(reading, readings[Math.max(index - 2, 0)]) || 0);
  const [[number, unit], note] = describe(values.at(-1));
  const card = byId(id);
  card.querySelector(".figure").replaceChildren(number, " ", element("small", "", unit));
  card.querySelector(".note").textContent = note;
  const [top, left] = [Math.max(...values) || 1, READINGS + 1 - values.length];
  const curve = values.map((value, index) => `${left + index},${20 - (20 * value) / top}`);
  const points = ["0,20", `${left - 1},20`, ...curve];
  card.querySelector("polyline").setAttribute("points", points.join(" "));
  card.querySelector("polygon").setAttribute("points", [...points, `${READINGS},20`].join(" "));
}

function showFigures() {
  const [now, generates] = [readings.at(-1), model.task === "generate"];
  const [work, unit] = generates ? ["generated_tokens", "tokens"] : ["inputs", "inputs"];
  showFigure(
    "throughput",
    (it, before) => Math.max(it[work] - before[work], 0) / (it.time - before.time),
    (rate) => [[rounded(rate), `${unit}/s`], `${rounded(now[work])} ${unit} so far`],
  );

  const times = generates ? "time_to_first_token_seconds" : "request_seconds";
  const subject = generates ? "Median first token" : "Median request";
  // Those of the last minute if there are any, or else all.
  const recent = (share) => quantile(share, now[times], readings[0][times]) ?? quantile(share, now[times]);
  const [median, tail] = [recent(0.5), recent(0.99)];
  showFigure(
    "latency",
    (it, before) => quantile(0.5, it[times], before[times]),
    () => (median ? [duration(median), `${subject}; p99 ${duration(tail).join(" ")}`] : [["–", ""], "No requests"]),
  );

  showFigure(
    "queue",
    (it) => it.requests_waiting,
    (waiting) => [[rounded(waiting), "waiting"], `${rounded(now.requests_running)} running`],
  );

  byId("cache").hidden = !generates;
  const reused = rounded((100 * now.cached_tokens) / (now.prompt_tokens || 1));
  showFigure(
    "cache",
    (it) => it.cache_pages_in_use,
    (pages) => [[rounded(pages), "pages"], `Of ${rounded(now.cache_pages)}; ${reused}% of prompts reused`],
  );
  byId("figures").hidden = false;
}

// The page as a whole

function showPanel(id) {
  for (const panel of document.querySelectorAll("main > [id]")) panel.hidden = panel.id !== id;
  // On a phone, that would bring up the keyboard.
  if (matchMedia("(pointer: fine)").matches && document.activeElement !== byId("model")) {
    byId(id).querySelector("[name=message], [name=key]")?.focus();
  }
}

function choose(id) {
  [model, readings] = [models.find((it) => it.id === id) ?? models[0], []];
  byId("model").value = model.id;
  sessionStorage.setItem("model", model.id);
  clearChat();
  for (const result of document.querySelectorAll(".result")) result.replaceChildren();
  byId("system").hidden = !model.chat;
  byId("welcome").querySelector("h2").textContent = model.chat ? "Ask anything" : "Begin a text";
  composer.elements.message.placeholder = model.chat ? "Write a message" : "The model will continue what you write";
  showPanel(model.task === "classify" ? `classify-${model.input}` : model.task);
  if (model.task === "tensors") byId("tensors").requestSubmit();
}

async function listModels() {
  const listed = (await ask("v1/models")).data;
  const groups = Object.entries(TASKS).map(([task, label]) => {
    const options = listed.filter((it) => it.task === task).map((it) => new Option(it.id, it.id));
    return Object.assign(element("optgroup", "", ...options), { label });
  });
  byId("model").replaceChildren(...groups.filter((group) => group.children.length));
  byId("model").hidden = false;
  // A conversation outlives a restart of the server.
  const isSame = byId("key").hidden && listed.some((it) => it.id === model?.id && it.task === model.task);
  [models, readings] = [listed, []];
  if (isSame) byId("model").value = model.id;
  else choose(sessionStorage.getItem("model"));
}

function setStatus(text) {
  if (byId("status").textContent === text) return;
  Object.assign(byId("status"), { textContent: text, className: text === "Ready" ? "ready" : "" });
}

/** Reads the metrics, and first the models if the server may have changed. Gives any error. */
async function refresh() {
  try {
    if (!models.length) await listModels();
    const text = await (await call("metrics")).text();
    readings = [...readings.slice(1 - READINGS), readMetrics(text)];
    showFigures();
    setStatus("Ready");
  } catch (error) {
    [models, byId("figures").hidden] = [[], true];
    setStatus({ 401: "Locked", 503: "Loading the models" }[error.status] ?? "No connection");
    if (error.status === 401 && byId("key").hidden) showPanel("key");
    return error;
  }
}

onSubmit("key", async (fields) => {
  key = fields.key.value.trim();
  if ((await refresh())?.status === 401) throw new Error("the key is wrong");
  sessionStorage.setItem("key", key);
  fields.key.value = "";
  return [];
});

byId("model").addEventListener("change", ({ target }) => {
  if (!models.length) return;
  choose(target.value);
  refresh();
});

for (;;) {
  if (!document.hidden && byId("status").textContent !== "Locked") await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
