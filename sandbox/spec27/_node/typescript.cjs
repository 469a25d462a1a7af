// Find the file that a TypeScript import means. Node needs the file's exact name, while the
// compiler and bundlers let an import leave out its ending.
"use strict";
const { statSync } = require("node:fs");
const Module = require("node:module");
const { dirname, resolve } = require("node:path");
const { fileURLToPath } = require("node:url");

const isFile = (path) => statSync(path, { throwIfNoEntry: false })?.isFile();

/** For a relative import in TypeScript, return `name` with the ending that makes it a file. */
function complete(name, importer) {
  if (!/\.[cm]?ts$/.test(importer) || !/^\.\.?(\/|$)/.test(name)) return undefined;
  const endings = [".ts", ".js", "/index.ts", "/index.js"];
  const candidates = [
    name,
    name.replace(/\.([cm]?)js$/, ".$1ts"),
    ...endings.map((ending) => name + ending),
  ];
  return candidates.find((candidate) => isFile(resolve(dirname(importer), candidate)));
}

function completeImports() {
  Module.registerHooks?.({
    resolve(name, context, next) {
      const importer = context.parentURL?.startsWith("file:")
        ? fileURLToPath(context.parentURL)
        : "";
      return next(complete(name, importer) ?? name, context);
    },
  });
}

module.exports = { complete, completeImports };
