// What all of the page's scripts use: its elements, and the server.

export const $ = (id) => document.getElementById(id);

/** Make an element. Text is only ever set as text, so no name can become markup. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Ask the server, and throw an error with its explanation if it refuses. */
export async function ask(route, request = {}) {
  const answer = await fetch(route, { method: "POST", body: JSON.stringify(request) }).catch(() => {
    throw new Error("fewlabel has stopped. All that was shown as done is saved. Start it again to go on.");
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

export function tell(message, isError = false) {
  $("message").textContent = message;
  $("message").className = isError ? "error" : "";
}
