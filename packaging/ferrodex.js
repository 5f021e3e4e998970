#!/usr/bin/env node
// Runs the binary from the npm package for this platform, as if it had been run directly.
"use strict";

const { spawn } = require("node:child_process");
const { signals } = require("node:os").constants;
const { isatty } = require("node:tty");

const platformPackage = `ferrodex-${process.platform}-${process.arch}`;
const binaryName = process.platform === "win32" ? "ferrodex.exe" : "ferrodex";

function fail(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}

function findBinary() {
  try {
    return require.resolve(`${platformPackage}/bin/${binaryName}`);
  } catch {
    return fail(`the package ${platformPackage} is not installed; install it beside ferrodex`);
  }
}

const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit" });
child.on("error", (error) => fail(`cannot run ferrodex: ${error.message}`));

// A terminal sends Ctrl-C to the child too, and a second one would cut off its running turns.
process.on("SIGINT", () => isatty(0) || child.kill("SIGINT"));
process.on("SIGTERM", () => child.kill("SIGTERM"));
process.on("SIGHUP", () => child.kill("SIGHUP"));

child.on("exit", (code, signal) => process.exit(signal ? 128 + signals[signal] : code));
