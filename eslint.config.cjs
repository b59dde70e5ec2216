// `.ci/run` puts the packages that `scripts/setup ci` installs on NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["target/"] },
  js.configs.recommended,
  { files: ["server/console/**"], languageOptions: { globals: globals.browser } },
  // A test also has functions that run in the page.
  { files: ["tests/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
