// The list of classes, with its search box and the dialog that changes one.

import { $, make } from "./page.js";

let classes = [], choices = [], current = 0, handlers;

/** `use` labels with a class, `act` sends an action, and `review` shows a class's images. */
export function setUpClasses(given) {
  handlers = given;
  $("finder").oninput = () => { current = 0; draw(); };
  $("finder").onfocus = $("finder").onblur = highlight;
  $("finder").onkeydown = (event) => {
    if (event.isComposing) return;
    const choice = choices[current], step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) current = (current + step + choices.length) % choices.length || 0;
    else if (event.key === "Enter" && choice) event.shiftKey && !choice.isNew ? edit(choice.name) : choose(choice);
    else if (event.key === "Escape") close();
    else return;
    event.preventDefault();
    event.stopPropagation();
    highlight();
  };
}

export function showClasses(given) {
  // Redrawing would take the focus from a button, and swallow a click under way.
  if (JSON.stringify(given) === JSON.stringify(classes) && choices.length) return;
  classes = given;
  draw();
}

function draw() {
  const typed = $("finder").value.trim(), fold = (name) => name.toLowerCase();
  const rank = ({ name }) => (fold(name) === fold(typed) ? -1 : fold(name).indexOf(fold(typed)));
  choices = classes.filter(({ name }) => fold(name).includes(fold(typed)));
  if (typed) choices.sort((one, other) => rank(one) - rank(other));
  if (typed && !classes.some(({ name }) => name === typed)) {
    const respelled = classes.find(({ name }) => fold(name) === fold(typed))?.name;
    const added = { name: typed, isNew: true, respelled };
    // Enter takes what is typed as it stands, or "infected" would label as "uninfected".
    if (!respelled) choices = [added, ...choices, { ...added, unused: true }];
    else if (typed === fold(typed)) choices.push(added);
    else choices.unshift(added);
  }
  $("classes").replaceChildren(...choices.map(makeRow));
  highlight();
}

function makeRow(choice) {
  const { name, key, count, isNew, respelled, unused } = choice;
  const use = make("button", { className: "use", title: name, tabIndex: -1, onclick: (event) => event.detail < 2 && choose(choice) });
  if (isNew) {
    const words = respelled ? `Respell as “${name}”` : unused ? `Only add “${name}”` : `Label as new class “${name}”`;
    use.append(make("span", { className: "name" }, words));
    return make("li", {}, use);
  }
  use.append(make("kbd", {}, key), make("span", { className: "name" }, name), make("span", { className: "count" }, count.toLocaleString()));
  const title = `Rename, merge or delete ${name} (Shift+Enter in the search box)`;
  return make("li", {}, use, make("button", { className: "edit", title, ariaLabel: title, tabIndex: -1, onclick: () => edit(name) }, "⋯"));
}

function highlight() {
  const isSearching = document.activeElement === $("finder");
  [...$("classes").children].forEach((row, place) => row.classList.toggle("current", isSearching && place === current));
  if (isSearching) $("classes").children[current]?.scrollIntoView({ block: "nearest" });
}

function close() {
  const wasFiltered = $("finder").value;
  $("finder").value = "";
  $("finder").blur();
  current = 0;
  if (wasFiltered) draw();
}

async function choose({ name, isNew, respelled, unused }) {
  close();
  if (respelled || unused) await handlers.act({ kind: "add", name });
  if (!unused) await handlers.use(name, isNew);
}

function edit(name) {
  close();
  $("name").value = name;
  $("names").replaceChildren(...classes.map((other) => new Option(other.name)));
  $("editor").returnValue = "";
  $("editor").onclose = () => {
    const kind = $("editor").returnValue;
    if (kind === "review") handlers.review(name);
    else if (kind) handlers.act({ kind, name, to: $("name").value });
  };
  $("editor").showModal();
  $("name").select();
}
