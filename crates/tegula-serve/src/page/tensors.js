// Describes an ONNX model.

import { ask } from "./api.js";
import { element } from "./dom.js";
import { onSubmit } from "./forms.js";

function tensorTable(caption, tensors) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = tensors.map(({ name, datatype, shape }) => row("td", [name, datatype, `[${shape.join(", ")}]`]));
  return element("table", "", element("caption", "", caption), row("th", ["Name", "Type", "Shape"]), ...rows);
}

onSubmit("tensors", async (_, { model, signal }) => {
  const url = new URL(`v2/models/${encodeURIComponent(model.id)}`, location);
  const { inputs, outputs } = await ask(url, undefined, signal);
  return [tensorTable("Inputs", inputs), tensorTable("Outputs", outputs), element("pre", "", `POST ${url}/infer`)];
});
