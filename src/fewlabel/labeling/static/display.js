// How images are shown: the contrast, the bands, and the zoom.

import { $, ask, make } from "./page.js";

const usual = await ask("display");
let scale = 1;

/** The address of an image's picture, at most `side` pixels wide, or else at full resolution. */
export function locatePicture(image, side = 0) {
  const query = new URLSearchParams({ side, low: $("low").value, high: $("high").value });
  const bands = [...$("bands").querySelectorAll("select")].map((select) => select.value);
  if (bands.some(Boolean)) query.set("bands", bands.map((band) => band || bands.find(Boolean)));
  return `image/${image}?${query}`;
}

/** Set the controls up. `redraw` is called when one has changed. */
export function setUpDisplay(redraw) {
  const reset = () => {
    for (const end of ["low", "high"]) {
      Object.assign($(end), { min: usual.least, max: usual.most, value: usual[end] });
    }
    const numbers = Array.from({ length: usual.bands }, (_, band) => band);
    const choose = (colour) =>
      make("label", {}, colour, make("select", {}, new Option("automatic", ""),
        ...numbers.map((band) => new Option(`band ${band + 1}`, band))));
    $("bands").replaceChildren(...(usual.bands > 1 ? ["Red", "Green", "Blue"].map(choose) : []));
  };
  reset();
  $("display").onchange = redraw;
  $("usual").onclick = () => { reset(); redraw(); };
  $("larger").onclick = () => rescale(2);
  $("smaller").onclick = () => rescale(0.5);
  $("zoomed").onkeydown = (event) => {
    const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
    if (factor && !event.ctrlKey && !event.metaKey) rescale(factor);
  };
}

export async function zoomInto(image) {
  const picture = make("img", { src: locatePicture(image), alt: "" });
  await picture.decode();
  $("lens").replaceChildren(picture);
  $("zoomed").showModal();
  const room = Math.min($("lens").clientWidth / picture.naturalWidth, $("lens").clientHeight / picture.naturalHeight);
  scale = Math.max(1, Math.floor(room));
  rescale(1);
  $("lens").scrollTo(($("lens").scrollWidth - $("lens").clientWidth) / 2, ($("lens").scrollHeight - $("lens").clientHeight) / 2);
}

/** Scale the zoomed picture about the middle of what is in view. */
function rescale(factor) {
  const lens = $("lens"), picture = lens.firstChild;
  const across = (lens.scrollLeft + lens.clientWidth / 2) / lens.scrollWidth;
  const down = (lens.scrollTop + lens.clientHeight / 2) / lens.scrollHeight;
  scale = Math.min(Math.max(scale * factor, 1 / 32), 64);
  picture.style.width = `${scale * picture.naturalWidth}px`;
  lens.scrollTo(across * lens.scrollWidth - lens.clientWidth / 2, down * lens.scrollHeight - lens.clientHeight / 2);
  $("scale").textContent = `${Math.round(100 * scale)}% of ${picture.naturalWidth} × ${picture.naturalHeight} pixels`;
}
