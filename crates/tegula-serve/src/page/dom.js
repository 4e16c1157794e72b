// Makes the page's elements. Whatever a model or a user wrote goes in as a text node, and never as markup.

export const byId = (id) => document.getElementById(id);
export const rounded = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
export const duration = (seconds) => (seconds < 1 ? [rounded(seconds * 1000), "ms"] : [rounded(seconds), "s"]);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const note = (text) => element("p", "note", text);
export const errorLine = (error) => element("p", "error", `Error: ${error.message}`);

/** Sets properties of the style one by one, since the page's policy forbids the attribute. */
export function styled(target, properties) {
  for (const [name, value] of Object.entries(properties)) target.style.setProperty(name, value);
  return target;
}

/** Gives each label a hue. Steps of the golden angle keep the first few far apart. */
export function hues(labels) {
  return new Map([...new Set(labels)].map((label, index) => [label, (40 + 137.5 * index) % 360]));
}

export function button(text, onClick) {
  return Object.assign(element("button", "", text), { type: "button", onclick: onClick });
}

/** A link that saves a file. */
export function download(text, name, url) {
  return Object.assign(element("a", "save", text), { download: name, href: url });
}
