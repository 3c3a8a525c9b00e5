// Runs the graph model in a folder with TF.js's cpu backend, for `node.py`. Usage: node node.js FOLDER
// It prints TF.js's version, or nothing if that is not installed. It then answers each line {inputs, outputs} with
// a line {outputs} or {error}. A tensor is {dtype, shape, data}, with base64 for its bytes or for each of its strings.
const fs = require('fs');
const path = require('path');
const readline = require('readline');

// Not from the working folder, which may be a downloaded model's own.
const globalModules = [['..', 'lib'], []].map(up => path.join(path.dirname(process.execPath), ...up));
let tf;
try {
  tf = require(require.resolve('@tensorflow/tfjs', {paths: [__dirname, ...globalModules]}));
} catch {
  process.exit();
}

const ARRAYS = {float32: Float32Array, complex64: Float32Array, int32: Int32Array, bool: Uint8Array};
const bytesOf = text => new Uint8Array(Buffer.from(text, 'base64'));
const textOf = array => Buffer.from(array.buffer, array.byteOffset, array.byteLength).toString('base64');
const say = value => process.stdout.write(`${JSON.stringify(value)}\n`);

function decode({dtype, shape, data}) {
  if (dtype === 'string') return tf.engine().makeTensor(data.map(bytesOf), shape, dtype);
  const values = new ARRAYS[dtype](bytesOf(data).buffer);
  if (dtype !== 'complex64') return tf.tensor(values, shape, dtype);
  return tf.complex(...[0, 1].map(part => tf.tensor(values.filter((_, index) => index % 2 === part), shape)));
}

async function encode(tensor) {
  const {dtype, shape} = tensor;
  const data = dtype === 'string' ? (await tensor.bytes()).map(textOf) : textOf(ARRAYS[dtype].from(await tensor.data()));
  return {dtype, shape, data};
}

function load(folder) {
  const document = JSON.parse(fs.readFileSync(path.join(folder, 'model.json')));
  const shards = document.weightsManifest.flatMap(group => group.paths);
  const weights = Buffer.concat(shards.map(name => fs.readFileSync(path.join(folder, name))));
  return tf.loadGraphModelSync([document, new Uint8Array(weights).buffer]);
}

async function main(folder) {
  console.log = console.warn = () => {};
  await tf.setBackend('cpu');
  say(tf.version.tfjs);
  let model;
  for await (const line of readline.createInterface({input: process.stdin})) {
    try {
      model ??= load(folder);
      const request = JSON.parse(line);
      const inputs = Object.fromEntries(Object.entries(request.inputs).map(([key, tensor]) => [key, decode(tensor)]));
      const results = [await model.executeAsync(inputs, request.outputs)].flat();
      say({outputs: await Promise.all(results.map(encode))});
      tf.dispose(inputs);
    } catch (error) {
      say({error: error.message});
    }
  }
}

main(process.argv[2]);
