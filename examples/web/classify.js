// Classifies pictures with the network that `train_cnn --export examples/web/model` wrote.
import { load, loadSafetensors } from "../../web/treadle.js";

const CLASSES = [
  "T-shirt or top", "Trousers", "Pullover", "Dress", "Coat",
  "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
];

const element = (selector) => document.querySelector(selector);

function drawImage(canvas, pixels, height, width) {
  const image = new ImageData(width, height);
  pixels.forEach((grey, i) => image.data.set([grey, grey, grey, 255], 4 * i));
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
}

function showProbabilities(logits) {
  const maxLogit = Math.max(...logits);
  const total = logits.reduce((sum, logit) => sum + Math.exp(logit - maxLogit), 0);
  const rows = CLASSES.map((name, i) => {
    const percentage = `${((100 * Math.exp(logits[i] - maxLogit)) / total).toFixed(1)}%`;
    return `<tr class="${logits[i] === maxLogit ? "best" : ""}"><th>${name}</th>
      <td><div class="bar" style="--percentage: ${percentage}"></div></td><td>${percentage}</td></tr>`;
  });
  element("table").innerHTML = rows.join("");
}

function showError(error) {
  Object.assign(element("#message"), { className: "error", textContent: error.message });
}

async function start() {
  const model = await load("model/");
  const samples = await loadSafetensors("model/pictures.safetensors");
  const { shape: [, height, width], bytes } = samples.get("images");
  const labels = samples.get("labels").bytes;
  const picture = (i) => bytes.subarray(i * height * width, (i + 1) * height * width);

  const buttons = Array.from(labels, (label, i) => {
    const button = element("#pictures").appendChild(document.createElement("button"));
    drawImage(button.appendChild(document.createElement("canvas")), picture(i), height, width);
    button.title = CLASSES[label];
    button.onclick = () => classify(i).catch(showError);
    return button;
  });

  async function classify(i) {
    const startTime = performance.now();
    const [logits] = await model.run(picture(i));
    element("#time").textContent = `${(performance.now() - startTime).toFixed(1)} ms`;
    element("#label").textContent = CLASSES[labels[i]];
    drawImage(element("#picture"), picture(i), height, width);
    showProbabilities(logits);
    buttons.forEach((button, j) => (button.ariaPressed = i === j));
  }

  await model.run(picture(0)); // drivers finish compiling in the first run, which is not timed
  await classify(0);
  element("#message").textContent = "The network runs in your browser, on WebGPU. Pick a picture.";
  element("main").hidden = false;
}

start().catch(showError);
