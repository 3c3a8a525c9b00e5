// Runs graph models in TF.js. Usage: node run_graphs.js jobs.json
// It prints a line for each job. The wasm backend cannot be trusted after a crash, so it then stops.
// A job is {folder, inputs: {key: tensor}, outputs: [key], backend: name}; a tensor is {dtype, shape, data}.
const fs = require('fs');
const path = require('path');
const tf = require('@tensorflow/tfjs');
require('@tensorflow/tfjs-backend-wasm');

const ARRAYS = {float32: Float32Array, int32: Int32Array, bool: Uint8Array};

const copyOf = buffer => new Uint8Array(buffer).buffer;

function decode({dtype, shape, data}) {
  return tf.tensor(dtype === 'string' ? data : new ARRAYS[dtype](copyOf(Buffer.from(data, 'base64'))), shape, dtype);
}

function encode(tensor) {
  const {dtype, shape} = tensor;
  const values = tensor.dataSync();
  const data = dtype === 'string' ? values : Buffer.from(ARRAYS[dtype].from(values).buffer).toString('base64');
  return {dtype, shape, data};
}

function load(folder) {
  const document = JSON.parse(fs.readFileSync(path.join(folder, 'model.json')));
  const shards = document.weightsManifest.flatMap(group => group.paths).map(p => fs.readFileSync(path.join(folder, p)));
  return tf.loadGraphModelSync([document, copyOf(Buffer.concat(shards))]);
}

async function run(job) {
  const model = load(job.folder);
  const inputs = Object.fromEntries(Object.entries(job.inputs).map(([key, tensor]) => [key, decode(tensor)]));
  // Twice, so that a weight or table which the first run frees is missed, and without awaiting where TF.js allows it.
  await model.executeAsync(inputs, job.outputs);
  let results;
  try {
    results = model.execute(inputs, job.outputs);
  } catch (error) {
    if (!/executeAsync|Promise/.test(error.message)) throw error;
    results = await model.executeAsync(inputs, job.outputs);
  }
  return {outputs: [results].flat().map(encode)};
}

async function main(jobsFile) {
  console.warn = () => {};
  for (const job of JSON.parse(fs.readFileSync(jobsFile))) {
    await tf.setBackend(job.backend);
    let crashed = false;
    const result = await run(job).catch(error => {
      crashed = error instanceof WebAssembly.RuntimeError;
      return {error: error.message};
    });
    await new Promise(resolve => process.stdout.write(`${JSON.stringify(result)}\n`, resolve));
    if (crashed) process.exit();
  }
}

main(process.argv[2]);
