// The page as a whole: the server's state, the choice of a model, and the panel of its task.

import { ask, call, useKey } from "./api.js";
import { resetChat } from "./chat.js";
import { button, byId, element } from "./dom.js";
import { resetFigures, showFigures } from "./figures.js";
import { onSubmit, resetForms } from "./forms.js";
import "./images.js";
import "./scores.js";
import "./spans.js";
import { resetSpeech } from "./speech.js";
import "./tensors.js";

const POLL_MS = 1000;
const TASKS = {
  generate: "Generate",
  transcribe: "Transcribe",
  detect: "Detect",
  depth: "Depth",
  embed: "Embed",
  rerank: "Rerank",
  classify: "Classify",
  tag: "Tag",
  answer: "Answer",
  tensors: "Tensors",
};

let models = [];
let model;

function showPanel(id) {
  for (const panel of document.querySelectorAll("main > :is(form, section)")) panel.hidden = panel.id !== id;
  for (const tab of byId("tabs").children) tab.ariaPressed = String(tab.value === id);
  byId("tabs").hidden = id === "key";
  // On a phone, that would bring up the keyboard.
  if (matchMedia("(pointer: fine)").matches && document.activeElement !== byId("model")) {
    byId(id).querySelector("[name=message], [name=key]")?.focus();
  }
}

/** The panels that a model has a use for, each with its name. */
function panelsOf({ tasks, inputs }) {
  const panels = {
    embed: () => inputs.map((input) => [`embed-${input}`, `Compare ${input}s`]),
    classify: () => [[`classify-${inputs.includes("image") ? "image" : "text"}`, "Classify"]],
  };
  return tasks.flatMap((task) => panels[task]?.() ?? [[task, TASKS[task]]]);
}

function choose(id) {
  model = models.find((it) => it.id === id) ?? models[0];
  byId("model").value = model.id;
  sessionStorage.setItem("model", model.id);
  for (const reset of [resetFigures, resetChat, resetForms, resetSpeech]) reset(model);
  const { query } = byId("embed-image").elements;
  query.disabled = query.parentElement.hidden = !model.inputs?.includes("text");
  const panels = panelsOf(model);
  const tab = ([panel, name]) => Object.assign(button(name, () => showPanel(panel)), { value: panel });
  byId("tabs").replaceChildren(...(panels.length > 1 ? panels.map(tab) : []));
  showPanel(panels[0][0]);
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
  models = listed;
  resetFigures();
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
    showFigures(await (await call("metrics")).text(), model);
    setStatus("Ready");
  } catch (error) {
    [models, byId("figures").hidden] = [[], true];
    setStatus({ 401: "Locked", 503: "Loading the models" }[error.status] ?? "No connection");
    if (error.status === 401 && byId("key").hidden) showPanel("key");
    return error;
  }
}

onSubmit("key", async (fields) => {
  const key = fields.key.value.trim();
  useKey(key);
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
