// Runs a function that Treadle exported with the target "wgsl", on the browser's WebGPU.
//
//   const model = await load("model/");
//   const [logits] = await model.run(pixels);

const FORMAT = 1;

// JavaScript has no bfloat16, and not every browser has float16: both are passed as raw bits.
const ARRAY_TYPES = {
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
};

// From the plan's name for a limit to WebGPU's.
const LIMITS = {
  max_array_bytes: ["maxStorageBufferBindingSize", "maxBufferSize"],
  max_buffers: ["maxStorageBuffersPerShaderStage"],
  max_workgroup_size: ["maxComputeInvocationsPerWorkgroup", "maxComputeWorkgroupSizeX"],
  workgroup_memory: ["maxComputeWorkgroupStorageSize"],
};

/**
 * Fetches the export in `directory`, compiles its kernels and uploads its weights.
 * @param {string | URL} directory
 * @param {{device?: GPUDevice}} options - a device of your own, for models that share one
 * @returns {Promise<Model>}
 */
export async function load(directory, { device } = {}) {
  const base = new URL(directory, globalThis.document?.baseURI ?? globalThis.location?.href);
  if (!base.pathname.endsWith("/")) base.pathname += "/";
  const adapter = device ? null : await findAdapter();

  const plan = await (await fetchOrThrow(new URL("plan.json", base))).json();
  if (plan.format !== FORMAT) {
    throw new Error(`treadle: the plan has format ${plan.format}, and this runner reads ${FORMAT}`);
  }
  if (plan.target !== "wgsl") {
    throw new Error(`treadle: the plan is for ${plan.target}; export it with the target "wgsl"`);
  }
  const deviceDescriptor = checkRequirements(plan.requires, device ?? adapter);
  const [weights, ...sources] = await Promise.all([
    loadSafetensors(new URL("weights.safetensors", base)),
    ...plan.kernels.map(async ({ file }) => (await fetchOrThrow(new URL(file, base))).text()),
  ]);

  const gpu = device ?? (await adapter.requestDevice(deviceDescriptor));
  const model = new Model(plan, gpu, gpu !== device);
  try {
    const pipelines = plan.kernels.map((kernel, i) => compileKernel(gpu, kernel, sources[i]));
    await model.bind(await Promise.all(pipelines), weights);
  } catch (error) {
    model.destroy();
    throw error;
  }
  return model;
}

/**
 * The arrays of a .safetensors file, by name.
 * @param {string | URL} url
 * @returns {Promise<Map<string, {dtype: string, shape: number[], bytes: Uint8Array}>>}
 */
export async function loadSafetensors(url) {
  const file = await (await fetchOrThrow(url)).arrayBuffer();
  try {
    const length = Number(new DataView(file).getBigUint64(0, true));
    const header = JSON.parse(new TextDecoder().decode(new Uint8Array(file, 8, length)));
    delete header.__metadata__;
    return new Map(
      Object.entries(header).map(([name, { dtype, shape, data_offsets: [start, end] }]) => [
        name,
        { dtype, shape, bytes: new Uint8Array(file, 8 + length + start, end - start) },
      ]),
    );
  } catch (cause) {
    throw new Error(`treadle: ${url} is truncated, or is not a safetensors file`, { cause });
  }
}

class Model {
  #plan;
  #device;
  #ownsDevice;
  #owned = [];
  #buffers;
  #launches;

  constructor(plan, device, ownsDevice) {
    this.#plan = plan;
    this.#device = device;
    this.#ownsDevice = ownsDevice;
    /** @type {{dtype: string, shape: number[]}[]} */
    this.inputs = plan.inputs;
    /** @type {{dtype: string, shape: number[]}[]} */
    this.outputs = plan.outputs;
  }

  /**
   * Takes a typed array for each input, in row-major order, and returns one for each output.
   * Runs take effect in the order of the calls, and need not wait for each other.
   */
  async run(...inputs) {
    const { outputs, fault, updates } = this.#plan;
    this.#checkInputs(inputs);
    const readbackIndices = [...outputs.map(({ buffer }) => buffer), ...(fault === null ? [] : [fault])];
    const readbacks = [];
    try {
      await runChecked(this.#device, "running", () => {
        this.inputs.forEach(({ buffer }, i) => this.#upload(this.#buffers[buffer], inputs[i]));
        const commands = this.#device.createCommandEncoder();
        if (fault !== null) commands.clearBuffer(this.#buffers[fault]);
        const pass = commands.beginComputePass();
        for (const { pipeline, group, grid } of this.#launches) {
          pass.setPipeline(pipeline);
          pass.setBindGroup(0, group);
          pass.dispatchWorkgroups(...grid);
        }
        pass.end();
        const copy = (from, to) => commands.copyBufferToBuffer(from, 0, to, 0, from.size);
        for (const { from, to } of updates) copy(this.#buffers[from], this.#buffers[to]);
        for (const source of readbackIndices.map((buffer) => this.#buffers[buffer])) {
          const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
          readbacks.push(this.#device.createBuffer({ size: source.size, usage }));
          copy(source, readbacks.at(-1));
        }
        this.#device.queue.submit([commands.finish()]);
        return Promise.all(readbacks.map((buffer) => buffer.mapAsync(GPUMapMode.READ)));
      });
      if (fault !== null && new Uint32Array(readbacks.at(-1).getMappedRange())[0] !== 0) {
        throw new RangeError("treadle: an index is out of range");
      }
      return outputs.map(({ dtype, shape }, i) =>
        new ARRAY_TYPES[dtype](readbacks[i].getMappedRange(), 0, countElements(shape)).slice(),
      );
    } finally {
      for (const buffer of readbacks) buffer.destroy();
    }
  }

  /** Frees the model's memory, and its device unless that was yours. */
  destroy() {
    for (const buffer of this.#owned) buffer.destroy();
    if (this.#ownsDevice) this.#device.destroy();
  }

  // The second half of `load`.
  bind(pipelines, weights) {
    return runChecked(this.#device, "loading", () => {
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC;
      this.#buffers = this.#plan.buffers.map((size) => this.#allocate(size, usage));
      for (const { name, buffer, dtype, shape } of this.#plan.weights) {
        const bytes = weights.get(name)?.bytes;
        if (bytes?.length !== countElements(shape) * ARRAY_TYPES[dtype].BYTES_PER_ELEMENT) {
          throw new Error(`treadle: the weights have no ${name} of ${dtype} (${shape})`);
        }
        this.#upload(this.#buffers[buffer], bytes);
      }
      this.#launches = this.#plan.launches.map(({ kernel, buffers, parameters, grid }) => {
        const bound = buffers.map((buffer) => this.#buffers[buffer]);
        if (parameters.length > 0) {
          bound.push(this.#allocate(4 * parameters.length, GPUBufferUsage.UNIFORM));
          this.#upload(bound.at(-1), Uint32Array.from(parameters));
        }
        const group = this.#device.createBindGroup({
          layout: pipelines[kernel].getBindGroupLayout(0),
          entries: bound.map((buffer, binding) => ({ binding, resource: { buffer } })),
        });
        return { pipeline: pipelines[kernel], group, grid };
      });
    });
  }

  #allocate(size, usage) {
    this.#owned.push(this.#device.createBuffer({ size, usage: usage | GPUBufferUsage.COPY_DST }));
    return this.#owned.at(-1);
  }

  // WebGPU writes whole words.
  #upload(buffer, view) {
    const bytes = new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
    const alignedLength = bytes.length - (bytes.length % 4);
    this.#device.queue.writeBuffer(buffer, 0, bytes, 0, alignedLength);
    if (alignedLength === bytes.length) return;
    const last = new Uint8Array(4);
    last.set(bytes.subarray(alignedLength));
    this.#device.queue.writeBuffer(buffer, alignedLength, last);
  }

  #checkInputs(inputs) {
    if (inputs.length !== this.inputs.length) {
      throw new TypeError(`treadle: run takes ${this.inputs.length} inputs, not ${inputs.length}`);
    }
    this.inputs.forEach(({ dtype, shape }, i) => {
      if (inputs[i] instanceof ARRAY_TYPES[dtype] && inputs[i].length === countElements(shape)) return;
      throw new TypeError(
        `treadle: input ${i} must be ${ARRAY_TYPES[dtype].name}(${countElements(shape)}), ` +
          `not ${inputs[i]?.constructor.name}(${inputs[i]?.length})`,
      );
    });
  }
}

const countElements = (shape) => shape.reduce((product, size) => product * size, 1);

async function fetchOrThrow(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`treadle: ${url} could not be fetched (${response.status})`);
  return response;
}

async function findAdapter() {
  if (!globalThis.navigator?.gpu) {
    throw new Error(
      "treadle: this browser has no WebGPU. It needs a browser that supports WebGPU, " +
        "and a page served over https or from localhost.",
    );
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("treadle: this browser has WebGPU, but found no GPU it may use.");
  return adapter;
}

// Returns the device descriptor for `requires`. Throws if the adapter (or device) lacks a limit.
function checkRequirements(requires, { limits, features, info, adapterInfo }) {
  const throwUnsupported = (requirement) => {
    throw new Error(`treadle: the plan needs ${requirement}, which this GPU does not offer`);
  };
  const requiredLimits = {};
  for (const [key, names] of Object.entries(LIMITS)) {
    for (const name of names) {
      if (requires[key] > limits[name]) throwUnsupported(`a ${name} of ${requires[key]}`);
      requiredLimits[name] = requires[key];
    }
  }
  const requiredFeatures = [];
  if (requires.has_float16) requiredFeatures.push("shader-f16");
  if (requires.subgroup_size > 1) requiredFeatures.push("subgroups");
  for (const feature of requiredFeatures) if (!features.has(feature)) throwUnsupported(feature);
  if (requires.subgroup_size > ((info ?? adapterInfo)?.subgroupMinSize ?? 4)) {
    throwUnsupported(`subgroups of ${requires.subgroup_size} threads`);
  }
  return { requiredLimits, requiredFeatures };
}

async function compileKernel(device, { file, entry }, code) {
  const module = device.createShaderModule({ label: file, code });
  const { messages } = await module.getCompilationInfo();
  const error = messages.find(({ type }) => type === "error");
  if (error) throw new Error(`treadle: ${file}:${error.lineNum}: ${error.message}`);
  const compute = { module, entryPoint: entry };
  return device.createComputePipelineAsync({ label: file, layout: "auto", compute });
}

// Throws the errors of `action`, which WebGPU would only log. `action` must enqueue synchronously.
async function runChecked(device, operationName, action) {
  device.pushErrorScope("validation");
  device.pushErrorScope("out-of-memory");
  const [outcome, ...scopes] = await Promise.allSettled([
    (async () => action())(),
    device.popErrorScope(),
    device.popErrorScope(),
  ]);
  const error = scopes.find(({ value }) => value)?.value;
  if (error) throw new Error(`treadle: while ${operationName}: ${error.message}`);
  if (outcome.status === "rejected") throw outcome.reason;
}
