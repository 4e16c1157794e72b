import js from "@eslint/js";
import globals from "globals";

// These would turn what a model or a user wrote into markup.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"].map((property) => ({ property }));

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: { eqeqeq: "error", "no-restricted-properties": ["error", ...markup], "prefer-const": "error" },
  },
];
