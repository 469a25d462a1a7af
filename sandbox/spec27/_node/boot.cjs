// One conversation, from the guest's side. The host's `protocol.py` lists the frames.
"use strict";
if (parseInt(process.versions.node) < 20) {
  console.error(
    `Agents need Node 20 or later, and this is ${process.version}. Choose another with --node.`,
  );
  process.exit(1);
}
const { Socket } = require("node:net");
const { dirname, relative, resolve } = require("node:path");
const { addHooks, carryVariables } = require("../_children/carry.cjs");
const { ContractError, describe, recordMisses } = require("./failures.cjs");
const { makeKit } = require("./kit.cjs");
const loader = require("./loader.cjs");
const { isStream, pieceText, replyText } = require("./replies.cjs");
const toolReports = require("./tool_reports.cjs");
const { Wire } = require("./wire.cjs");

const [, workdir, modulesName, original, functionName, root, inbox, outbox] =
  process.argv.splice(2);
// The process starts in its temporary folder, which is directly in its scratch folder.
process.chdir(`../${workdir}`);
// Loaded from the private copy, a module can write to a path that it builds from its own.
const toLoad = (file) =>
  modulesName === "copy" ? resolve(relative(root || dirname(original), file)) : file;
const path = toLoad(original);
let agent;
let fixture;
let stopWatching;
let beginTurn;
let turn = -1;
let reportsTools = false;
// Identifies the call that may answer. An earlier call that failed may still be running.
let underWay = null;

const handlers = {
  async fixture(settings) {
    takeSettings(settings);
    const { Fixture } = require("./fixture.cjs");
    fixture = new Fixture(path);
    return ["loaded", await fixture.load(toLoad(String(settings.fixture)))];
  },

  async call(number, name, given) {
    if (name === "late work" || name === "bring forward") {
      const lateWork = require("./late_work.cjs");
      if (name === "bring forward") lateWork.bringForward();
      return ["returned", number, Buffer.from(lateWork.status())];
    }
    if (name !== "work left") return ["returned", number, await fixture.call(name, given)];
    const kinds = process.getActiveResourcesInfo();
    const hasWork = kinds.includes("Timeout") || kinds.includes("ProcessWrap");
    return ["returned", number, Buffer.from(hasWork ? "yes" : "")];
  },

  async load(settings) {
    if (fixture?.agentsError) throw fixture.agentsError;
    if (!fixture) takeSettings(settings);
    agent = await loader.load(path, functionName);
    stopWatching();
    toolReports.followImports(path);
    return ["loaded"];
  },

  async turn(index, text, moment) {
    beginTurn?.(moment);
    const call = underWay;
    turn = index;
    const began = performance.now();
    const seconds = () => (performance.now() - began) / 1000;
    const value = await agent(text);
    if (!isStream(value)) return ["reply", index, replyText(value), seconds()];
    let held = ""; // The first half of a character, whose second is in the next piece.
    for await (const piece of value) {
      if (underWay !== call) break;
      const text = held + pieceText(piece);
      held = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
      if (text !== held) wire.send("piece", index, text.slice(0, text.length - held.length));
    }
    return ["reply", index, held, seconds()];
  },
};

const wire = new Wire(Number(inbox), Number(outbox), async (name, ...details) => {
  if (name === "end") process.exit(0);
  const call = (underWay = Symbol());
  wire.inbox.unref(); // Now Node has nothing to wait for unless the agent does.
  let frame;
  try {
    frame = await handlers[name](...details);
    await new Promise(setImmediate); // A rejection that nobody handled surfaces by then.
  } catch (error) {
    frame = ["failed", turn, describe(error)];
  }
  if (underWay === call) answer(...frame);
});

/** Send the frame that ends the host's current request, and wait for the next request. */
function answer(...frame) {
  underWay = null;
  wire.inbox.ref();
  if (!reportsTools && toolReports.areMade()) {
    reportsTools = true;
    wire.send("reportstools");
  }
  wire.send(...frame);
}

function takeSettings(settings) {
  stopWatching = watchContext(Object.assign(globalThis.spec27.context, settings.context));
  Object.assign(process.env, settings.env);
  if (settings.moment !== null) {
    const clock = { waits: settings.waits, tell: (...frame) => wire.send(...frame) };
    beginTurn = require("./repeatable.cjs").makeRepeatable(settings.seed, settings.moment, clock);
  }
  if (settings.awaits_late_work) require("./late_work.cjs").watch(() => turn >= 0);
  if (settings.report_lookups) reportLookups();
}

/** Report the first read of the context: a load that fails after it may work for another case. */
function watchContext(context) {
  const values = { ...context };
  const names = ["case", "trial", "instructions", "data"];
  function stop() {
    for (const name of names)
      Object.defineProperty(context, name, { value: values[name], writable: true });
    names.length = 0;
  }
  for (const name of names) {
    Object.defineProperty(context, name, {
      get() {
        stop();
        wire.send("readcontext");
        return values[name];
      },
      set: (value) => (values[name] = value),
    });
  }
  return stop;
}

/** Tell the host each name that the agent connects to, since the warden sees only addresses. */
function reportLookups() {
  const { connect } = Socket.prototype;
  Socket.prototype.connect = function (...given) {
    const { host, port } = [given[0]].flat()[0] ?? {};
    if (host) wire.send("lookup", String(host).slice(0, 255), String(port).slice(0, 20));
    return connect.apply(this, given);
  };
}

process.on("uncaughtException", (error, origin) => {
  const agentHandlesIt = process.listenerCount("uncaughtException") > 1;
  if (!agentHandlesIt) answer("failed", turn, describe(error, origin));
});
process.on("beforeExit", () => {
  const message =
    "The agent awaits a promise that can never settle: nothing is left to resolve or reject it.";
  answer("failed", turn, describe(new ContractError(message, "UnsettledPromise")));
});
// What is printed must be in the pipe before the answer is, to belong to its turn.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
process.argv[1] = `${path} (in Spec27)`; // So that a check for being the main script is false.
globalThis.spec27 = makeKit(wire);
if (process.env.SPEC27_GATEWAY_CA) addHooks(process.env);
carryVariables();
recordMisses();
toolReports.watchScripts();
loader.warmUp();
