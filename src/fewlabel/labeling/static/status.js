// The counts, the accuracy, and the progress of the work in the background.

import { $ } from "./page.js";

const percent = (share) => `${Math.round(100 * share)}%`;
let reportWanted = false;

export function showStatus(state) {
  const labeled = state.classes.reduce((sum, { count }) => sum + count, 0);
  const unusable = state.unusable ? `, ${state.unusable.toLocaleString()} unreadable` : "";
  $("progress").textContent = `${labeled.toLocaleString()} labeled, of ${state.images.toLocaleString()} images${unusable}`;
  $("progress").title = `Saved in ${state.table}`;
  $("undo").disabled = !state.undo;
  $("undo").title = state.undo;
  if (state.accuracy) showAccuracy(state.accuracy);
  showTask($("embedding"), state.embedding, "");
  if (state.training) showTraining(state.training);
}

function showAccuracy({ images, needed, share, low, high }) {
  $("accuracy").textContent = images < needed
    ? `For an accuracy, label ${needed - images} more under Measure.`
    : `Accuracy ${percent(share)} (${percent(low)} to ${percent(high)}), on ${images} random images`;
}

function showTask(box, { stage, progress, running, error }, result) {
  box.hidden = !(running || error || result);
  box.firstChild.textContent = error || (running ? stage : result);
  box.firstChild.className = error ? "error" : "";
  Object.assign(box.lastChild, { value: progress, hidden: !running });
}

function showTraining(training) {
  const { running, model, messages } = training;
  const warnings = messages.filter((message) => message.startsWith("Warning"));
  showTask($("training"), training, model && [`Saved the model in ${model}`, ...warnings].join("\n"));
  $("training").title = messages.join("\n");
  $("fit").hidden = running;
  $("stop").hidden = !running;
  $("report").hidden = !model;
  // A browser may block this, since no click came just before. The link remains.
  if (reportWanted && !running && model) window.open("report");
  reportWanted = running;
}
