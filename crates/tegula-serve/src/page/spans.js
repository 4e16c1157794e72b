// The tasks that point into a text: tagging, and answering a question.

import { ask } from "./api.js";
import { element, hues, note, styled } from "./dom.js";
import { onSubmit, ranking } from "./forms.js";

/** A text with its spans marked. The server counts characters, where JavaScript's indices count UTF-16 units. */
function marked(text, spans, mark) {
  const characters = [...text];
  const part = (start, end) => characters.slice(start, end).join("");
  const pieces = spans.flatMap((span, index) => [
    part(spans[index - 1]?.end ?? 0, span.start),
    mark(part(span.start, span.end), span),
  ]);
  return element("p", "passage", ...pieces, part(spans.at(-1)?.end ?? 0));
}

onSubmit("tag", async (fields, { model, signal }) => {
  const text = fields.text.value;
  const [entities] = (await ask("v1/tags", { model: model.id, input: [text] }, signal)).data;
  if (!entities.length) return [note("The model found no entity.")];
  const hue = hues(entities.map((it) => it.label));
  const mark = (words, { label, score }) => {
    const made = element("mark", "hued", words, element("small", "", label));
    return styled(Object.assign(made, { title: `Score ${score.toFixed(3)}` }), { "--hue": hue.get(label) });
  };
  return [marked(text, entities, mark)];
});

onSubmit("answer", async (fields, { model, signal }) => {
  const [question, context] = [fields.question.value, fields.context.value];
  const [found] = (await ask("v1/answers", { model: model.id, input: [{ question, context }] }, signal)).data;
  if (!found.text) return [note("The model found no answer in the text.")];
  return [...ranking([[found.text, found.score]]), marked(context, [found], (words) => element("mark", "", words))];
});
