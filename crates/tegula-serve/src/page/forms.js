// What the forms of all tasks share.

import { byId, element, errorLine, note, styled } from "./dom.js";

/** The model that the forms ask. */
let model;
/** For each form, what aborts the request that it has under way. */
const running = new Map();

export const lines = (text) => text.split("\n").filter((line) => line.trim());

/** The labels of a field, or nothing if it has none or the model takes none. */
export function labelsOf(field) {
  const labels = field.disabled ? [] : field.value.split(",").map((label) => label.trim());
  return labels.some(Boolean) ? labels.filter(Boolean) : undefined;
}

export function stop(form) {
  running.get(form)?.abort();
  running.delete(form);
  form.ariaBusy = "false";
}

/** Empties the results, and fits the fields to another model. */
export function resetForms(chosen) {
  model = chosen;
  for (const form of running.keys()) stop(form);
  for (const result of document.querySelectorAll(".result")) result.replaceChildren();
  for (const group of document.querySelectorAll("fieldset.labels")) {
    const { labels } = group.elements;
    group.hidden = !model.labels;
    [labels.disabled, labels.required] = [!model.labels, model.labels === "required"];
  }
}

/**
 * Shows what `run` makes of a form's fields. It also gets the model, a signal that says when its answer is no longer
 * wanted, and `show`, for what it has before its end.
 */
export function onSubmit(id, run) {
  const form = byId(id);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    stop(form);
    const controller = new AbortController();
    const { signal } = controller;
    const show = (shown) => signal.aborted || form.querySelector(".result").replaceChildren(...shown);
    running.set(form, controller);
    form.ariaBusy = "true";
    show(await run(form.elements, { model, signal, show }).catch((error) => [errorLine(error)]));
    if (!signal.aborted) stop(form);
  });
}

/** Submits a form once it has a file, which may also be dropped on it. */
export function onFile(id) {
  const form = byId(id);
  const input = form.querySelector("[type=file]");
  input.addEventListener("change", () => input.files.length && form.requestSubmit());
  form.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  form.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    submitFiles(input, event.dataTransfer.files);
  });
}

export function submitFiles(input, files) {
  const transfer = new DataTransfer();
  for (const file of [...files].slice(0, input.multiple ? undefined : 1)) transfer.items.add(file);
  input.files = transfer.files;
  input.form.requestSubmit();
}

export function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    // The server tells an image from a text by its type, which a browser takes from the file's name, if at all.
    reader.readAsDataURL(file.type.startsWith("image/") ? file : file.slice(0, file.size, "image/unknown"));
  });
}

/** Each row is a name, a score and perhaps a hue. Bars run from 0 to 1. */
export function ranking(rows, { truncated } = {}) {
  const items = rows.toSorted((a, b) => b[1] - a[1]).map(([name, score, hue]) => {
    const bar = styled(element("span", "bar"), { "--share": `${100 * Math.min(Math.max(score, 0), 1)}%` });
    const item = element("li", "", element("span", "", name), element("b", "", score.toFixed(3)), bar);
    return hue === undefined ? item : styled(Object.assign(item, { className: "hued" }), { "--hue": hue });
  });
  const warning = note("Some text was cut to the length that the model reads.");
  return [element("ol", "ranking", ...items), ...(truncated?.length ? [warning] : [])];
}
