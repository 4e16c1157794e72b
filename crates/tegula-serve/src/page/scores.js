// The tasks that score things: comparing, reranking and classifying.

import { ask } from "./api.js";
import { element } from "./dom.js";
import { dataUrl, labelsOf, lines, onFile, onSubmit, ranking } from "./forms.js";

function cosine(a, b) {
  const dot = (x, y) => x.reduce((sum, value, index) => sum + value * y[index], 0);
  return dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
}

/** Ranks all inputs but the first by their likeness to it. They are shown as `names`. */
async function compare(input, names, { model, signal }) {
  const answer = await ask("v1/embeddings", { model: model.id, input }, signal);
  const [first, ...others] = answer.data.map((it) => it.embedding);
  return ranking(names.map((name, index) => [name, cosine(first, others[index])]), answer);
}

onSubmit("embed-text", ({ query, documents }, request) => {
  const texts = lines(documents.value);
  return compare([query.value, ...texts], texts, request);
});

onSubmit("embed-image", async ({ images, query }, request) => {
  const urls = await Promise.all([...images.files].map(dataUrl));
  const thumbnail = (src, index) => {
    const image = Object.assign(element("img", ""), { src, alt: "" });
    return element("span", "thumbnail", image, images.files[index].name);
  };
  const names = urls.map(thumbnail);
  if (!query.disabled && query.value.trim()) return compare([query.value, ...urls], names, request);
  if (urls.length < 2) throw new Error(`choose two or more images${query.disabled ? "" : ", or give a text"}`);
  return [names[0], ...(await compare(urls, names.slice(1), request))];
});
onFile("embed-image");

onSubmit("rerank", async ({ query, documents }, { model, signal }) => {
  const texts = lines(documents.value);
  const answer = await ask("v1/rerank", { model: model.id, query: query.value, documents: texts }, signal);
  return ranking(answer.results.map((it) => [texts[it.index], it.relevance_score]), answer);
});

async function classify(input, fields, { model, signal }) {
  const labels = labelsOf(fields.labels);
  const zeroShot = labels && { labels, top: labels.length, multi_label: fields.multi_label?.checked };
  const answer = await ask("v1/classifications", { model: model.id, input: [input], ...zeroShot }, signal);
  return ranking(answer.data[0].map((it) => [it.label, it.score]), answer);
}

onSubmit("classify-text", (fields, request) => classify(fields.text.value, fields, request));

onSubmit("classify-image", async (fields, request) => {
  const src = await dataUrl(fields.image.files[0]);
  const image = Object.assign(element("img", "preview"), { src, alt: "The chosen image" });
  return [image, ...(await classify(src, fields, request))];
});
onFile("classify-image");
