// The tasks that draw on an image: detection and depth.

import { ask } from "./api.js";
import { byId, download, element, hues, note, styled } from "./dom.js";
import { dataUrl, labelsOf, onFile, onSubmit, ranking } from "./forms.js";

const picture = (src, alt) => Object.assign(element("img", ""), { src, alt });

/** The server and the browser both turn an image as its EXIF says, so they agree on its pixels. */
function outline({ label, score, box }, image, hue) {
  const [x, y] = [image.naturalWidth, image.naturalHeight].map((size) => (at) => Math.min(Math.max(at / size, 0), 1));
  const edges = { left: x(box.xmin), top: y(box.ymin), right: 1 - x(box.xmax), bottom: 1 - y(box.ymax) };
  const place = Object.entries(edges).map(([edge, share]) => [edge, `${100 * share}%`]);
  const caption = element("span", "", `${label} ${score.toFixed(2)}`);
  return styled(element("div", "box hued", caption), { ...Object.fromEntries(place), "--hue": hue });
}

onSubmit("detect", async (fields, { model, signal }) => {
  const url = await dataUrl(fields.image.files[0]);
  const options = { threshold: fields.threshold.valueAsNumber, labels: labelsOf(fields.labels) };
  const [found] = (await ask("v1/detections", { model: model.id, input: [url], ...options }, signal)).data;
  const [image, hue] = [picture(url, "The chosen image"), hues(found.map((it) => it.label))];
  await image.decode();
  // The best is drawn last, over the others.
  const boxes = found.toReversed().map((it) => outline(it, image, hue.get(it.label)));
  const rows = found.map((it) => [it.label, it.score, hue.get(it.label)]);
  const list = found.length ? ranking(rows) : [note("Nothing scores over the threshold.")];
  return [element("figure", "", image, ...boxes), ...list];
});
onFile("detect");

const { threshold, shown, image } = byId("detect").elements;
threshold.addEventListener("input", () => (shown.value = threshold.valueAsNumber.toFixed(2)));
threshold.addEventListener("change", () => image.files.length && threshold.form.requestSubmit());

onSubmit("depth", async (fields, { model, signal }) => {
  const url = await dataUrl(fields.image.files[0]);
  const [{ shape, min, max, png }] = (await ask("v1/depths", { model: model.id, input: [url] }, signal)).data;
  const range = note(`${shape[1]} × ${shape[0]} pixels, from ${min.toPrecision(3)} to ${max.toPrecision(3)}`);
  return [
    element("div", "pair", picture(url, "The chosen image"), picture(png, "Its depth")),
    element("div", "actions", range, download("Save the map", "depth.png", png)),
  ];
});
onFile("depth");
