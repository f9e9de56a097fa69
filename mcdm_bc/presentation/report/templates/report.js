// Flows are linear in the weights, so this script only sums the embedded single-criterion flows.
"use strict";

const ROW_INCREMENT = 100;
const MAX_LISTED_NAMES = 4;
const UNDEFINED_COUNT = "–"; // the error counts of a candidate that predicts no labels

function decodeFloats(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Float64Array(bytes.buffer);
}

// `flows` is row-major, with a row per alternative and a column per item of `weights`.
function computeWeightedSums(flows, weights) {
  const sums = new Float64Array(flows.length / weights.length);
  for (let row = 0, offset = 0; row < sums.length; row++) {
    for (const weight of weights) sums[row] += weight * flows[offset++];
  }
  return sums;
}

// Net flows within `tolerance` of each other share a rank, and keep the order of the matrix.
function rankByNetFlow(phi, tolerance) {
  const order = Array.from(phi.keys()).sort((a, b) => phi[b] - phi[a]);
  const ranks = new Uint32Array(phi.length);
  order.forEach((row, index) => {
    const previous = order[index - 1];
    ranks[row] = index && phi[previous] - phi[row] <= tolerance ? ranks[previous] : index + 1;
  });
  return { ranks, order: order.sort((a, b) => ranks[a] - ranks[b] || a - b) };
}

function formatFlow(flow, positiveSign = "") {
  const digits = Math.abs(flow).toFixed(4);
  return (flow < 0 && Number(digits) ? "−" : positiveSign) + digits;
}

function formatList(names) {
  const items = names.slice(0, MAX_LISTED_NAMES);
  const omittedCount = names.length - items.length;
  if (omittedCount) items.push(`${omittedCount.toLocaleString("en")} more`);
  return [items.slice(0, -1).join(", "), items.at(-1)].filter(Boolean).join(" and ");
}

// Return the range of the formatted `counts`, such as "5 to 17", or a single count if all are equal.
function formatCountRange(counts) {
  const parseCount = (text) => (text === "<1" ? 0.5 : Number(text.replaceAll(",", "")));
  const sortedCounts = counts.toSorted((a, b) => parseCount(a) - parseCount(b));
  return [...new Set([sortedCounts[0], sortedCounts.at(-1)])].join(" to ");
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

// The sliders and ranking table of one criteria file under one threshold rule.
class Panel {
  // `overrides` maps a criterion's name to the `weight` set by slider and the `baseWeight` that it
  // replaced. The panels of a criteria file share it.
  constructor(element, data, colors, overrides) {
    Object.assign(this, { element, data, colors, overrides });
    this.netFlows = decodeFloats(data.netFlows);
    this.positiveFlows = data.positiveFlows && decodeFloats(data.positiveFlows);
    this.tableBody = this.findElement(".flows tbody");
    this.rowCount = this.tableBody.rows.length;
    this.controls = Array.from(element.querySelectorAll(".weight"), (label, index) => {
      const [valueLabel, percentLabel, slider] = [".value", ".percent", "input"].map((selector) => label.querySelector(selector));
      slider.addEventListener("input", () => this.setWeight(index, slider.valueAsNumber));
      return { valueLabel, percentLabel, slider, initialText: valueLabel.textContent };
    });
    this.findElement(".reset").addEventListener("click", () => this.resetWeights());
    this.findElement(".save").addEventListener("click", () => this.downloadCriteria());
    this.findElement(".more")?.addEventListener("click", () => this.showMoreRows());
  }

  findElement(selector) {
    return this.element.querySelector(selector);
  }

  // Return each criterion's adjusted weight, or undefined. A file can have other weights for another
  // threshold rule, so an override from such a panel is applied as a ratio. Overrides that would
  // leave no positive weight here are ignored.
  getAdjustedWeights() {
    const adjustedWeights = this.controls.map(({ slider }, index) => {
      const { weight, baseWeight } = this.overrides.get(slider.name) ?? {};
      const ratio = baseWeight ? this.data.criteria[index].weight / baseWeight : 1;
      return ratio === 1 ? weight : Math.min(Number((weight * ratio).toPrecision(3)), slider.max);
    });
    return sum(this.getWeights(adjustedWeights)) ? adjustedWeights : [];
  }

  // A slider rounds to its step, so a weight that is not adjusted is read from `data`.
  getWeights(adjustedWeights = this.getAdjustedWeights()) {
    return this.data.criteria.map(({ weight }, index) => adjustedWeights[index] ?? weight);
  }

  syncSliders() {
    this.getWeights().forEach((weight, index) => (this.controls[index].slider.value = weight));
    this.renderRanking();
  }

  resetWeights() {
    this.overrides.clear();
    this.syncSliders();
  }

  setWeight(index, weight) {
    const { slider } = this.controls[index];
    if (!sum(this.getWeights().with(index, weight))) slider.stepUp(); // one weight must be positive
    if (!this.getAdjustedWeights().length) this.controls.forEach((control) => this.overrides.delete(control.slider.name));
    this.overrides.set(slider.name, { weight: slider.valueAsNumber, baseWeight: this.data.criteria[index].weight });
    this.renderRanking();
  }

  showMoreRows() {
    this.rowCount = Math.min(this.rowCount + ROW_INCREMENT, this.data.names.length);
    this.findElement(".row-count").textContent = this.rowCount;
    this.findElement(".more").hidden = this.rowCount === this.data.names.length;
    for (const { rows } of this.element.querySelectorAll(".matrix tbody")) {
      Array.from(rows).forEach((row, index) => (row.hidden = index >= this.rowCount));
      this.findElement(".matrix-row-count").textContent = Math.min(this.rowCount, rows.length);
    }
    this.renderRanking();
  }

  renderRanking() {
    const adjustedWeights = this.getAdjustedWeights();
    const rawWeights = this.getWeights(adjustedWeights);
    const totalWeight = sum(rawWeights);
    const weights = rawWeights.map((weight) => weight / totalWeight);
    this.controls.forEach(({ valueLabel, percentLabel, initialText }, index) => {
      valueLabel.textContent = adjustedWeights[index] ?? initialText;
      percentLabel.textContent = `${(100 * weights[index]).toFixed(1)}%`;
    });
    const phi = computeWeightedSums(this.netFlows, weights);
    const phiPlus = this.positiveFlows && computeWeightedSums(this.positiveFlows, weights);
    const { order, ranks } = rankByNetFlow(phi, this.data.tieTolerance);
    const visibleRows = order.slice(0, this.rowCount);
    while (this.tableBody.rows.length < visibleRows.length) this.tableBody.append(this.tableBody.rows[0].cloneNode(true));
    visibleRows.forEach((row, index) => this.renderRow(this.tableBody.rows[index], row, ranks[row], phi[row], phiPlus?.[row]));
    this.renderRainbow(visibleRows, weights);

    const winners = order.filter((row) => ranks[row] === 1);
    this.findElement(".first").textContent = formatList(winners.map((row) => this.data.names[row]));
    this.renderErrorCounts(this.findElement(".status"), winners);
    if (this.data.errorCounts) this.findElement(".errors").hidden = winners.some((row) => this.data.errorCounts[row][0] === UNDEFINED_COUNT);
    const isUnchanged = adjustedWeights.every((weight) => weight === undefined);
    this.findElement(".adjusted").hidden = this.findElement(".reset").disabled = isUnchanged;
  }

  renderErrorCounts(container, rows) {
    if (!this.data.errorCounts) return;
    [".false-negatives", ".false-positives"].forEach((selector, index) => {
      container.querySelector(selector).textContent = formatCountRange(rows.map((row) => this.data.errorCounts[row][index]));
    });
  }

  renderRow(tableRow, row, rank, phi, phiPlus) {
    const name = this.data.names[row];
    const texts = { rank, name, phi: formatFlow(phi, "+") };
    if (this.positiveFlows) Object.assign(texts, { plus: formatFlow(phiPlus), minus: formatFlow(phiPlus - phi) });
    for (const [className, text] of Object.entries(texts)) tableRow.querySelector(`.${className}`).textContent = text;
    tableRow.querySelector(".dot").style.background = this.colors.get(name) ?? "transparent";
    tableRow.dataset.phi = phi;
    this.renderErrorCounts(tableRow, [row]);
  }

  renderRainbow(visibleRows, weights) {
    const contributions = visibleRows.map((row) => weights.map((weight, column) => weight * this.netFlows[row * weights.length + column]));
    const computeExtent = (sign) => Math.max(...contributions.map((values) => sum(values.map((value) => Math.max(sign * value, 0)))));
    const [leftExtent, rightExtent] = [computeExtent(-1), computeExtent(1)];
    const toPercent = (flow) => (100 * flow) / (leftExtent + rightExtent || 1);
    contributions.forEach((values, rowIndex) => {
      const bar = document.createElement("div");
      bar.style.setProperty("--zero", `${toPercent(leftExtent)}%`);
      let [leftEdge, rightEdge] = [leftExtent, leftExtent];
      values.forEach((value, column) => {
        const start = value < 0 ? (leftEdge += value) : (rightEdge += value) - value;
        if (toPercent(Math.abs(value)) < 0.05) return;
        const { title, color } = this.data.criteria[column];
        const segment = bar.appendChild(document.createElement("i"));
        segment.title = `${title}: ${formatFlow(value, "+")}`;
        segment.style.cssText = `left: ${toPercent(start)}%; width: ${toPercent(Math.abs(value))}%; background: ${color}`;
      });
      this.tableBody.rows[rowIndex].querySelector(".rainbow").replaceChildren(bar);
    });
  }

  // `tomlSegments` is the criteria file, split so that the weights are at the odd indices.
  downloadCriteria() {
    const segments = [...this.data.tomlSegments];
    this.getAdjustedWeights().forEach((weight, index) => {
      if (weight !== undefined) segments[2 * index + 1] = String(weight);
    });
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(segments, { type: "application/toml" }));
    link.download = "weights.toml";
    link.click();
  }
}

// A criteria file has a panel per threshold rule. Only the selected panel is in the DOM, and the
// rule selector is moved into it.
function initializePanels(fileElement, views, colors) {
  const overrides = new Map();
  const detachedElements = Array.from(fileElement.querySelectorAll("template"), ({ content }) => document.importNode(content.firstElementChild, true));
  const panels = [fileElement.querySelector(".panel"), ...detachedElements].map((element, index) => new Panel(element, views[index], colors, overrides));
  const ruleSelector = fileElement.querySelector(".cut-offs");
  ruleSelector?.addEventListener("change", ({ target }) => {
    const panel = panels[target.value];
    const previousTop = target.getBoundingClientRect().top;
    fileElement.querySelector(".panel").replaceWith(panel.element);
    panel.findElement(".weights").prepend(ruleSelector);
    panel.syncSliders();
    target.focus({ preventScroll: true });
    scrollBy(0, target.getBoundingClientRect().top - previousTop);
  });
  panels[0].syncSliders();
}

const pageData = JSON.parse(document.getElementById("flows").textContent);
const fileElements = document.querySelectorAll(".file");
pageData.files.forEach((views, index) => initializePanels(fileElements[index], views, new Map(pageData.colors)));

function selectFile(selectedIndex) {
  fileElements.forEach((element, index) => element.classList.toggle("selected", index === selectedIndex));
}

for (const radio of document.getElementsByName("file")) {
  radio.addEventListener("change", () => selectFile(Number(radio.value)));
}
selectFile(0);
document.body.classList.add("live");
