// Uses onnxruntime-node on the models in a folder, and prints a line of JSON for each trial: its name and its result.
const { readFileSync } = require("node:fs");
const { join } = require("node:path");
const { once } = require("node:events");
const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");
const { InferenceSession, Tensor, listSupportedBackends } = require("onnxruntime-node");

const folder = isMainThread ? process.argv[2] : workerData;
const path = (name) => join(folder, `${name}.onnx`);
const open = (name, options = {}) => InferenceSession.create(path(name), options);
const floats = (dims, ...values) => new Tensor("float32", values, dims);
const rows = (count) => floats([count, 4], ...Array.from({ length: count * 4 }, (_, i) => Math.sin(i)));

function plain(outputs) {
  const element = (value) => (typeof value === "bigint" ? `${value}` : value);
  const tensor = ({ type, dims, data }) => ({ type, dims, data: Array.from(data, element) });
  return Object.fromEntries(Object.entries(outputs).map(([name, value]) => [name, tensor(value)]));
}

async function run(session, ...rest) {
  return plain(await (await session).run(...rest));
}

const refused = (promise) => promise.then(() => false).catch((error) => error instanceof Error);

const trials = {
  backends: () => listSupportedBackends(),

  async metadata() {
    const sessions = await Promise.all(["perceptron", "scalar", "strings", "classifier"].map((name) => open(name)));
    return sessions.map((session) => [session.inputMetadata, session.outputMetadata]);
  },

  async "batches of several sizes"() {
    const session = await open("perceptron");
    return Promise.all([1, 5, 0, 2].map((count) => run(session, { x: rows(count) })));
  },

  "from bytes": () => run(InferenceSession.create(readFileSync(path("perceptron"))), { x: rows(2) }),

  "external weights": () => run(open("external"), { x: rows(2) }),

  "external weights in memory"() {
    const externalData = [{ path: "external.data", data: readFileSync(join(folder, "external.data")) }];
    return run(InferenceSession.create(readFileSync(path("external")), { externalData }), { x: rows(2) });
  },

  options() {
    const session = open("perceptron", {
      executionProviders: ["cpu"],
      intraOpNumThreads: 2,
      interOpNumThreads: 1,
      graphOptimizationLevel: "extended",
      executionMode: "parallel",
      enableCpuMemArena: false,
      enableMemPattern: false,
      enableProfiling: false,
      logId: "check",
      logSeverityLevel: 3,
      extra: { session: { intra_op: { allow_spinning: "0" } } },
    });
    return run(session, { x: rows(3) }, { tag: "first", logSeverityLevel: 3 });
  },

  "one output": () => run(open("perceptron"), { x: rows(2) }, ["hidden"]),

  async "an output of the caller's"() {
    const probabilities = floats([2, 3], ...Array(6).fill(0));
    await run(open("perceptron"), { x: rows(2) }, { probabilities });
    return plain({ probabilities });
  },

  "scalars and empty tensors": () => run(open("scalar"), { x: floats([], 3), y: floats([0, 2]) }),

  "element types"() {
    const pairs = {
      float: ["float32", [1.5, -2]],
      double: ["float64", [0.1, 1e300]],
      float16: ["float16", Uint16Array.of(0x3e00, 0xc000)],
      bool: ["bool", [true, false]],
    };
    for (const bits of [8, 16, 32, 64]) {
      const integer = bits === 64 ? (value) => value : Number;
      const half = 1n << BigInt(bits - 1);
      pairs[`int${bits}`] = [`int${bits}`, [-half, half - 1n].map(integer)];
      pairs[`uint${bits}`] = [`uint${bits}`, [0n, 2n * half - 1n].map(integer)];
    }
    const feeds = Object.entries(pairs).map(([name, [type, data]]) => [`x_${name}`, new Tensor(type, data, [2])]);
    return run(open("types"), Object.fromEntries(feeds));
  },

  strings() {
    const words = new Tensor("string", ["tile", "", "屋根", "slate"], [2, 2]);
    return run(open("strings"), { words, suffix: new Tensor("string", ["→"], [1]) });
  },

  "a classifier's labels": () => run(open("classifier"), { x: floats([2, 2], 2, -1, 0, 3) }, ["label"]),

  async "outputs outlive their input and session"() {
    const [session, x] = [await open("echo"), floats([2], 3, 4)];
    const outputs = await session.run({ x });
    x.data.fill(0);
    await session.release();
    return plain(outputs);
  },

  async errors() {
    const session = await open("perceptron");
    return {
      "no file": await refused(open("missing")),
      "no model": await refused(InferenceSession.create(Buffer.from("roof tiles"))),
      shape: await refused(session.run({ x: floats([1, 3], 1, 2, 3) })),
      type: await refused(session.run({ x: new Tensor("int32", [1, 2, 3, 4], [1, 4]) })),
      index: await refused(run(open("lookup"), { indices: new Tensor("int64", [3n], [1]) })),
      afterwards: await run(session, { x: rows(1) }),
    };
  },

  async "in a worker"() {
    const worker = new Worker(__filename, { workerData: folder });
    const [[result]] = await Promise.all([once(worker, "message"), once(worker, "exit")]);
    return result;
  },
};

async function main() {
  for (const [name, trial] of Object.entries(trials)) {
    try {
      console.log(JSON.stringify([name, await trial()]));
    } catch (error) {
      console.error(`${name}: ${error.stack}`);
      process.exitCode = 1;
    }
  }
}

if (isMainThread) {
  main();
} else {
  run(open("perceptron"), { x: rows(2) }).then((result) => parentPort.postMessage(result));
}
