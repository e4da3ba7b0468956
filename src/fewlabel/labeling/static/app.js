// The views, and what each key and click does in them.

import { setUpClasses, showClasses } from "./classes.js";
import { locatePicture, setUpDisplay, zoomInto } from "./display.js";
import { $, ask, make, tell } from "./page.js";
import { showStatus } from "./status.js";

// A view shows `one` image at a time, or a grid. One that `confirms` starts with all selected.
const VIEWS = {
  varied: { question: "Name each image's class. Type a new one in the box on the right.", empty: "No image is left to label." },
  single: { one: true, question: "Which class is this?", empty: "No image is left to label." },
  class: { confirms: true, question: "Cross out (click or Space) those that are not", empty: "The model has nothing to offer here. It needs labels of two classes." },
  unfamiliar: { question: "These are least like your labels. Is there a new class?", empty: "No image is left to label." },
  suspects: { question: "The model doubts these labels. Give each its class, or its label again.", empty: "The model doubts no label." },
  random: { one: true, question: "Which class is this?", empty: "Every image has been drawn." },
  similar: { confirms: true, question: "The most similar images. Cross out those that are not", empty: "No image is left to label." },
  labeled: { question: "", empty: "There are none." },
};
const COLUMNS = 6, TILE_SIDE = 320, LARGE_SIDE = 1280;
const TABS = [...document.querySelectorAll("nav button")];

let state = await ask("state");
// `passed` has the images that the user has moved on from in this view, without labelling them.
let screen = { view: "varied", images: [], cursor: 0, passed: [] };
let past = [];  // the screen before each of this tab's actions, for undoing
let busy = false;

const current = () => screen.images[screen.cursor];
const asSeen = ({ image, label }) => ({ image, label });
const isOpen = (tile) => !tile.isDone;

/** Run a step unless one is under way, so that no key acts on an image that was never shown. */
async function run(step) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  try {
    await step();
  } catch (error) {
    tell(error.message, true);
  }
  document.body.ariaBusy = busy = false;
}

async function open(view, { name, like, passed = [] } = {}) {
  const found = await ask("screen", { view, name, like, shown: passed });
  screen = { view, like, passed, cursor: 0, ...found };
  draw();
}

/** Send an action. The server answers once it is on the disk, and only then does it show. */
async function act(action) {
  const before = structuredClone(screen), { version } = state;
  const earlier = action.kind === "undo" && past.at(-1)?.description === state.undo ? past.at(-1).screen : null;
  const answer = await ask("action", { ...action, shown: (earlier ?? screen).images.map(({ image }) => image) });
  tell(answer.message);
  if (earlier) screen = past.pop().screen;
  else if (action.kind !== "undo" && answer.state.version !== version) {
    past = [...past.slice(-200), { screen: before, description: answer.state.undo }];
  }
  for (const tile of screen.images) tile.label = answer.labels[tile.image] ?? tile.label;
  showState(answer.state);
}

/** Send an action that may change any image's label, and show the view afresh. */
async function actOnAll(action) {
  await act(action);
  const isKnown = (name) => !name || state.classes.some((each) => each.name === name);
  // A respelled class must leave the same image in front, since it is labeled next.
  if (action.kind === "add") draw();
  else await open(screen.view, { ...screen, name: isKnown(screen.name) ? screen.name : null });
}

async function labelCurrent(name, isNew) {
  const tile = current();
  if (!tile) return isNew && act({ kind: "add", name });
  await act({ kind: "label", name, new: isNew, random: tile.random, images: [asSeen(tile)] });
  await moveOn(tile);
}

async function skipCurrent() {
  const tile = current();
  if (!tile) return;
  await act({ kind: "skip", random: tile.random, images: [asSeen(tile)] });
  await moveOn(tile);
}

async function moveOn(tile) {
  const { view, images, cursor } = screen;
  tile.isDone = true;
  if (VIEWS[view].one) {
    images.shift();
    if (!images.length) return open(view, screen);
    draw();
    refill();
  } else if (images.some(isOpen) || view === "labeled") {
    const next = images.findIndex((other, place) => place > cursor && isOpen(other));
    if (!VIEWS[view].confirms) screen.cursor = next >= 0 ? next : Math.max(0, images.findIndex(isOpen));
    draw();
  } else {
    await open(view === "varied" && state.classes.length > 1 ? "class" : view, { ...screen, name: null });
  }
}

/** Replace the queue's end with the refitted model's choice, while the user looks at its start. */
async function refill() {
  const asked = screen, shown = [...asked.passed, ...asked.images.slice(0, 2).map(({ image }) => image)];
  const { version } = state;
  const found = await ask("screen", { view: asked.view, shown }).catch(() => null);
  if (!found || screen !== asked || version !== state.version || busy) return;
  screen.images = [...screen.images.slice(0, 2), ...found.images];
  draw();
}

async function confirm() {
  const { view, name, images } = screen;
  if (VIEWS[view].one) return current()?.guess && labelCurrent(current().guess);
  if (!VIEWS[view].confirms || !name || !images.length) return;
  const { chosen = [], rejected = [] } = Object.groupBy(images.filter(isOpen), (tile) => (tile.isCrossed ? "rejected" : "chosen"));
  await act({ kind: "confirm", name, images: chosen.map(asSeen), rejected: rejected.map(({ image }) => image) });
  const passed = view === "similar" ? [...screen.passed, ...rejected.map(({ image }) => image)] : [];
  await open(view, { like: screen.like, passed });
}

function showOthers() {
  const shown = VIEWS[screen.view].one ? screen.images.slice(0, 1) : screen.images;
  const passed = shown.length ? [...screen.passed, ...shown.map(({ image }) => image)] : [];
  return open(screen.view, { ...screen, passed, name: screen.view === "class" ? null : screen.name });
}

function point(place, crosses = false) {
  if (busy || VIEWS[screen.view].one || !screen.images[place]) return;
  screen.cursor = place;
  if (crosses && VIEWS[screen.view].confirms && isOpen(current())) current().isCrossed = !current().isCrossed;
  draw();
}

function draw() {
  const { view, name, images, cursor } = screen, { one, confirms, question, empty } = VIEWS[view];
  const figures = new Map([...$("tiles").children].map((figure) => [figure.firstChild.getAttribute("src"), figure]));
  const wanted = images.map((tile, place) => {
    const src = locatePicture(tile.image, one ? LARGE_SIDE : TILE_SIDE);
    const figure = figures.get(src) ?? make("figure", { role: "option" }, make("img", { src, alt: tile.name, draggable: false }), make("figcaption"));
    const doubt = view === "suspects" && isOpen(tile) ? `\nor ${tile.guess}?` : "";
    figure.lastChild.textContent = one ? "" : tile.label ? tile.label + doubt : tile.isDone ? "skipped" : "";
    figure.className = place === cursor ? "current" : "";
    figure.ariaSelected = confirms && isOpen(tile) ? !tile.isCrossed : null;
    figure.onclick = (event) => event.detail < 2 && point(place, true);
    figure.title = tile.name;
    return figure;
  });
  $("tiles").className = one ? "one" : "";
  $("tiles").dataset.empty = state.embedded ? empty : "Looking at the first images…";
  if (wanted.length !== figures.size || wanted.some((figure, place) => figure !== $("tiles").children[place])) {
    $("tiles").replaceChildren(...wanted);
  }
  wanted[cursor]?.scrollIntoView({ block: "nearest" });

  const drawn = current()?.random ? " It was drawn at random, to measure the accuracy." : "";
  $("question").textContent = view === "labeled" ? (name ? `Labeled as ${name}` : "Skipped images") : question + drawn;
  $("target").hidden = !confirms;
  $("target").replaceChildren(...state.classes.map((each) => new Option(each.name, each.name)));
  $("target").value = name ?? "";
  const chosen = images.filter((tile) => isOpen(tile) && !tile.isCrossed).length;
  $("confirm").hidden = !(one ? current()?.guess : confirms && name && images.length);
  $("confirm").firstChild.textContent = one ? `It is ${current()?.guess}` : `Confirm ${chosen}`;
  $("path").textContent = current()?.name.split(/[\\/]/).at(-1) ?? "";
  for (const id of ["skip", "zoom", "similar"]) $(id).disabled = !current();
  for (const tab of TABS) tab.ariaCurrent = tab.dataset.view === view;
}

function showState(next) {
  if (next.outsideChanges !== state.outsideChanges) tell("Another program has changed the table, so it was read again.");
  state = next;
  showClasses(state.classes);
  showStatus(state);
}

/** Follow the work in the background, other tabs, and other programs. */
async function poll() {
  const { version } = state;
  try {
    const next = await ask("state");
    if (!busy && state.version === version) {
      const isStale = next.version !== version || (next.embedded !== state.embedded && !screen.images.length);
      showState(next);
      if (isStale) await run(() => open(screen.view, screen));
    }
  } catch (error) {
    tell(error.message, true);
  }
  setTimeout(poll, state.embedded ? 1000 : 250);
}

function turnTo(step) {
  const place = TABS.findIndex((tab) => tab.dataset.view === screen.view);
  return open(TABS.at((place + step) % TABS.length).dataset.view);
}

const STEPS = {
  confirm,
  skip: skipCurrent,
  others: showOthers,
  undo: async () => { await act({ kind: "undo" }); draw(); },
  zoom: () => current() && zoomInto(current().image),
  similar: () => current() && open("similar", { like: current().image }),
  skipped: () => open("labeled"),
  fit: () => act({ kind: "fit" }),
  stop: () => act({ kind: "stop" }),
};
const KEYS = {
  Enter: STEPS.confirm, ".": STEPS.skip, ",": STEPS.others, Backspace: STEPS.undo, "+": STEPS.zoom,
  "=": STEPS.similar, "[": () => turnTo(-1), "]": () => turnTo(1),
};
const MOVES = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -COLUMNS, ArrowDown: COLUMNS, " ": 0 };

onkeydown = (event) => {
  const { key, target } = event;
  if (key === "Escape") target.blur();
  const isOwnKey = target.matches("input, select") || (target.matches("button, a, summary") && ["Enter", " "].includes(key));
  if (isOwnKey || document.querySelector("dialog[open]")) return;
  const isShortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const name = state.classes.find((each) => each.key === key.toLowerCase())?.name;
  const step = isShortcut ? key === "z" && STEPS.undo : KEYS[key] ?? (name && !event.altKey && (() => labelCurrent(name)));
  if (step) event.repeat || run(step);
  else if (isShortcut) return;
  else if (key === "/") $("finder").focus();
  else if (key in MOVES && !event.altKey) point(screen.cursor + MOVES[key], key === " ");
  else return;
  event.preventDefault();
};

// The second click of a double click would act on the next image.
const onClick = (step) => (event) => event.detail < 2 && run(step);
for (const [id, step] of Object.entries(STEPS)) $(id).onclick = onClick(step);
for (const tab of TABS) tab.onclick = onClick(() => open(tab.dataset.view));
// After a click, Enter and Space are for the images again, and not for that button.
addEventListener("click", (event) => event.detail && event.target.closest("button, summary")?.blur());
$("target").onchange = () => {
  const name = $("target").value;
  if (screen.view === "class") run(() => open("class", { name }));
  else { screen.name = name; draw(); }
  $("target").blur();
};

setUpDisplay(draw);
setUpClasses({
  use: (name, isNew) => run(() => labelCurrent(name, isNew)),
  act: (action) => run(() => actOnAll(action)),
  review: (name) => run(() => open("labeled", { name })),
});
showState(state);
await run(() => open(state.classes.filter(({ count }) => count).length > 1 ? "single" : "varied"));
poll();
